// Trains and scores through the types that openapi-typescript makes of /openapi.json.
import { readFileSync } from "node:fs";
import createClient from "openapi-fetch";
import type { components, paths } from "./api.js";

type Rows = Record<string, string | number>[];

const [baseUrl, trainingFile, rowsFile] = process.argv.slice(2);
const client = createClient<paths>({ baseUrl });
const rowsOf = (file: string): Rows => JSON.parse(readFileSync(file, "utf8")).rows;

function print<Data>(reply: { data?: Data; error?: unknown }): Data {
  if (reply.data === undefined) throw new Error(JSON.stringify(reply.error));
  console.log(JSON.stringify(reply.data));
  return reply.data;
}

const model = print(
  await client.POST("/models", {
    params: { query: { wait: 60 } },
    body: { algorithm: "logistic", target: "churn", rows: rowsOf(trainingFile) },
  }),
);
const rows = rowsOf(rowsFile);
const params = { path: { model: model.id } };
print(await client.POST("/models/{model}/probability", { params, body: { rows } }));
print(await client.POST("/probability", { body: { model_id: model.id, rows } }));

// These need only compile.
const nested: components["schemas"]["TrainingRequest"] = {
  options: { l2: 1 },
  transform: { degree: 2 },
  validation: { folds: 3 },
};
// @ts-expect-error: the types still say what is required.
const noRows: components["schemas"]["ScoringRequest"] = { model_id: model.id };
