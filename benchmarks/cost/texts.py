"""Random sizes, names and cells, chosen to strain parsers, regular expressions and hash tables."""

FRAGMENTS = [
    *("a", "1", "0", " ", "1,", "1.", "1 ", "1e", "-", "(", "$", "%", '"', "'", "\\", "*", "<"),
    *(
        "\t",
        "\n",
        "\u0301",
        "ß",
        "İ",
        "😀",
        "Jan ",
        "1/",
        "1:",
        "2024-",
        "Total ",
        "a b",
        "_x000D_",
    ),
]
"""A long text is one of these, over and over."""

NAMES = {
    "numbered": lambda at: f"c{at}",
    "digits": str,
    "in varied letter case": lambda at: "".join(
        letter.upper() if at >> place & 1 else letter
        for place, letter in enumerate("supportcallsabcdefghij")
    ),
    "with varied padding": lambda at: " " * (at % 300) + "months" + " " * (at // 300),
    "near a real name": lambda at: f"month{at}s",
    "long": lambda at: f"{'name ' * 40}{at}",
}
"""Each gives different names for different positions."""

CELLS = {
    "integers": lambda at: at,
    "one value": lambda at: 1,
    "decimals": lambda at: at / 7,
    # Python hashes an integer modulo this prime.
    "integers with one hash": lambda at: at * (2**61 - 1),
    "blanks": lambda at: None,
    "booleans": lambda at: at % 2 == 0,
    "amounts": lambda at: f"${at:,}.50",
    "decimal commas": lambda at: f"{at},5",
    "dates": lambda at: f"{at % 28 + 1:02}/{at % 12 + 1:02}/{1900 + at % 200}",
    "few words": lambda at: ("basic", "pro")[at % 2],
    "different words": lambda at: f"word {at}",
    "words in varied letter case": NAMES["in varied letter case"],
    "numbers with stray words": lambda at: f"about {at}" if at % 11 == 0 else at,
    "totals": lambda at: "Total",
    "empty lists": lambda at: [],
    "objects": lambda at: {f"k{at}": 1},
}


class Choices:
    """Seeded random choices. It notes them down, so that a costly case can say what it was."""

    def __init__(self, random):
        self.random = random
        self.notes = []

    def note(self, text):
        self.notes.append(text)

    def one_of(self, what, options):
        """A value of a dictionary, noted by its key, or an item of a list."""
        chosen = self.random.choice(list(options))
        self.note(f"{what}: {chosen!r}")
        return options[chosen] if isinstance(options, dict) else chosen

    def count(self, what, most):
        """From 1 to `most`. The ends are likelier than the rest, and so are small counts."""
        most = max(int(most), 1)
        count = self.random.choice([1, most, round(most ** self.random.random())])
        self.note(f"{what}: {count:,}")
        return count

    def long_text(self, length):
        """The odd last character makes a regular expression fail as late as it can."""
        fragment = self.one_of("long text of", FRAGMENTS)
        return fragment * max(length // len(fragment.encode()), 1) + self.random.choice(["", "x"])

    def series(self, what, options, size):
        """Items of one of the `options`, as many as fill about `size` bytes."""
        make = self.one_of(what, options)
        return [make(at) for at in range(size // (len(str(make(size // 10))) + 3))]
