import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpRequest.BodyPublisher;
import java.net.http.HttpRequest.BodyPublishers;
import java.net.http.HttpResponse.BodyHandlers;
import java.nio.file.Path;
import java.util.regex.Pattern;

/** Trains on one JSON file and scores another, with every default. Prints each reply on a line. */
public class Caller {
    static final HttpClient CLIENT = HttpClient.newHttpClient();

    public static void main(String[] arguments) throws Exception {
        String url = arguments[0];
        var training = BodyPublishers.ofFile(Path.of(arguments[1]));
        var rows = BodyPublishers.ofFile(Path.of(arguments[2]));

        String model = send(json(url + "/models?wait=60", training));
        var id = Pattern.compile("\"id\":\"(\\w+)\"").matcher(model);
        id.find();
        String route = url + "/models/" + id.group(1) + "/probability";
        send(json(route, rows));
        // A body of unknown length goes in chunks.
        send(json(route, BodyPublishers.fromPublisher(rows)));
        send(json(route, rows).expectContinue(true));
    }

    static HttpRequest.Builder json(String url, BodyPublisher body) {
        var request = HttpRequest.newBuilder(URI.create(url));
        return request.header("Content-Type", "application/json").POST(body);
    }

    static String send(HttpRequest.Builder request) throws Exception {
        var reply = CLIENT.send(request.build(), BodyHandlers.ofString());
        if (reply.statusCode() >= 300) {
            throw new IllegalStateException(reply.statusCode() + " " + reply.body());
        }
        System.out.println(reply.body());
        return reply.body();
    }
}
