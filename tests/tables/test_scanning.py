"""The compiled reader of large files, against Python's own `float` and `csv`."""

import csv
import io
import random
import struct
from collections import Counter

from app.tables.readers.scanning import scanned


def numeral(chance):
    digits = "".join(chance.choices("0123456789", k=chance.randint(1, 20)))
    point = chance.randint(0, len(digits))
    text = digits if chance.random() < 0.2 else f"{digits[:point]}.{digits[point:]}"
    sign, exponent = chance.choice(["", "", "-", "+"]), chance.choice(["", "", "", "e-7", "E12"])
    return sign + text + exponent


def test_every_number_is_the_nearest_double():
    chance = random.Random(0)
    texts = ["-0", "-0.0", "999999999999999", "9007199254740993", ".000000000000001"]
    texts += [numeral(chance) for _ in range(50_000)]
    (numbers,) = scanned("\n".join([*texts, ""]).encode(), ",", 1, [0], [], [])
    assert numbers.to_numpy().tobytes() == struct.pack(f"{len(texts)}d", *map(float, texts))


def test_an_integer_is_taken_only_in_its_one_spelling():
    (numbers,) = scanned(b'0\n-12\n"30"\n\nNA\n', ",", 1, [], [0], ["", "NA"])
    assert numbers.to_pylist() == [0, -12, 30, None, None]
    for text in ("00", "07", "-0", "+7", "7.", "7.0", "7e0", "-", "1234567890123456"):
        assert scanned(f"1\n{text}\n".encode(), ",", 1, [], [0], [""]) is None, text


def test_what_is_accepted_is_what_the_csv_module_reads():
    chance, accepted = random.Random(0), Counter()
    pieces = ["1", "-2.5", "é", '"', '""', '"a,b"', '"c""d"', " ", ",", ",", "\n", "\0"]
    for _ in range(5000):
        lines = ("".join(chance.choices(pieces, k=chance.randint(1, 4))) for _ in range(2))
        text = "".join(f"{line},{n}\n" for n, line in enumerate(lines))
        fields = scanned(text.encode(), ",", 2, [1], [], [])
        accepted[fields is not None] += 1
        if fields:
            rows = [
                [cell.strip(" \0"), float(n)]
                for cell, n in csv.reader(io.StringIO(text), strict=True)
            ]
            assert [field.to_pylist() for field in fields] == list(
                map(list, zip(*rows, strict=True))
            )
    assert min(accepted.values()) > 100
