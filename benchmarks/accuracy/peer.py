"""LightGBM and CatBoost, given each date as days elapsed, day of the year, weekday and hour."""

import lightgbm
import numpy as np
import pandas as pd

FOLDS = 5
QUIET = {"verbose": -1, "learning_rate": 0.05}


def _features(task):
    frame = pd.concat([task.train, task.test]).drop(columns=task.target)
    columns = []
    for _, cells in frame.items():
        if cells.dtype.kind in "if":
            columns.append(cells)
        elif cells.astype(str).str.match(r"\d{4}-\d\d-\d\d").all():
            moments = pd.to_datetime(cells).dt
            elapsed = (pd.to_datetime(cells) - pd.Timestamp(0)).dt.days
            columns += [elapsed, moments.day_of_year, moments.day_of_week, moments.hour]
        else:
            columns.append(cells.astype("category"))
    features = pd.DataFrame({f"x{at}": column for at, column in enumerate(columns)})
    return features[: len(task.train)], features[len(task.train) :]


def _objective(classes):
    if not classes:
        return {"objective": "l2"}
    if len(classes) == 2:
        return {"objective": "binary"}
    return {"objective": "multiclass", "num_class": len(classes)}


def five_fold_answers(task):
    """The mean of five fits, each stopped early on its own fifth. One thread wastes no CPU time."""
    train, test = _features(task)
    target = task.train[task.target].to_numpy()
    target = np.searchsorted(task.classes, target) if task.classes else target
    settings = _objective(task.classes) | QUIET | {"num_threads": 1}
    answers = []
    for fold in range(FOLDS):
        is_held = np.arange(len(train)) % FOLDS == fold
        rows = lightgbm.Dataset(train[~is_held], target[~is_held])
        held = lightgbm.Dataset(train[is_held], target[is_held], reference=rows)
        stop = lightgbm.early_stopping(50, verbose=False)
        answers.append(lightgbm.train(settings, rows, 2000, [held], callbacks=[stop]))
    return lambda: _as_answers(task, np.mean([model.predict(test) for model in answers], axis=0))


def catboost_answers(task):
    """On its defaults, told which columns are categories. One thread wastes no CPU time."""
    import catboost

    train, test = _features(task)
    categories = list(train.select_dtypes("category"))
    train, test = (
        frame.assign(**{name: frame[name].cat.codes for name in categories})
        for frame in (train, test)
    )
    target = task.train[task.target].to_numpy()
    kind = catboost.CatBoostClassifier if task.classes else catboost.CatBoostRegressor
    model = kind(cat_features=categories, thread_count=1, verbose=False, allow_writing_files=False)
    model.fit(train, np.searchsorted(task.classes, target) if task.classes else target)
    return lambda: model.predict_proba(test) if task.classes else model.predict(test)


def five_hundred_rounds(task):
    train, test = _features(task)
    model = lightgbm.train(QUIET, lightgbm.Dataset(train, task.train[task.target]), 500)
    return lambda: model.predict(test)


def _as_answers(task, predicted):
    is_binary = task.classes and len(task.classes) == 2
    return np.column_stack([1 - predicted, predicted]) if is_binary else predicted
