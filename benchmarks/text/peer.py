"""scikit-learn on word 1-2-grams and character 2-5-grams, with sublinear TF-IDF."""

import statistics
import time
from dataclasses import dataclass
from functools import partial

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import LinearSVC
from threadpoolctl import threadpool_limits

from benchmarks.measure import seconds

LOGISTIC_C = 10
TIMED_TEXTS = 100


@dataclass(frozen=True)
class PeerFigures:
    svc_accuracy: float
    logistic_accuracy: float
    logistic_cpu_seconds: float
    seconds_for_one_text: float


# With more threads, BLAS would spend CPU time on waiting, and that would flatter linserve.
@threadpool_limits.wrap(limits=1)
def measure(task):
    vectorizer = make_union(
        TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True),
    )
    start = time.process_time()
    vectors = vectorizer.fit_transform(task.train.texts)
    logistic = LogisticRegression(C=LOGISTIC_C, max_iter=1_000).fit(vectors, task.train.labels)
    cpu_seconds = time.process_time() - start
    svc = LinearSVC(random_state=0).fit(vectors, task.train.labels)

    test_vectors = vectorizer.transform(task.test.texts)
    pipeline = make_pipeline(vectorizer, logistic)
    times = [seconds(partial(pipeline.predict, [text])) for text in task.test.texts[:TIMED_TEXTS]]
    return PeerFigures(
        svc_accuracy=task.test.accuracy(svc.predict(test_vectors)),
        logistic_accuracy=task.test.accuracy(logistic.predict(test_vectors)),
        logistic_cpu_seconds=cpu_seconds,
        seconds_for_one_text=statistics.median(times),
    )
