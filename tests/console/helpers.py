"""Reads the console's pages, and fills in their forms by their labels, with no browser."""

import io
from html.parser import HTMLParser
from urllib.parse import urlencode

import httpx
import numpy as np
import openpyxl

FULL, SPARE, PREDICT = "full-key-4f1c", "spare-key-90ab", "predict-key-77de"
AS_BROWSER = {"Accept": "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8"}
_VOID = {"input", "img", "link", "meta"}
_BOXES = ("checkbox", "radio")


class Element(dict):
    """Its attributes are its items."""

    def __init__(self, tag, attributes, parents):
        super().__init__(attributes)
        self.tag, self.parents, self.text, self.inner = tag, parents, "", []

    @property
    def words(self):
        return " ".join(self.text.split())

    @property
    def value(self):
        """What a control sends; None for a box that is not ticked."""
        if self.tag == "select":
            return next((o for o in self.inner if "selected" in o), self.inner[0])["value"]
        if self.get("type") in _BOXES and "checked" not in self:
            return None
        return self.text if self.tag == "textarea" else self.get("value", "")


class Page(HTMLParser):
    def __init__(self, reply, status=200, client=None):
        super().__init__()
        assert reply.status_code == status, reply.text.partition("<main")[2][:3000]
        assert reply.headers["content-type"].startswith("text/html")
        self.url, self.path, self._client = reply.url, reply.url.path, client
        self.elements, self._open = [], []
        self.feed(reply.text)
        self.text = self.find("main")[0].words

    def handle_starttag(self, tag, attrs):
        element = Element(tag, attrs, [*self._open])
        self.elements.append(element)
        for parent in self._open:
            parent.inner.append(element)
        if tag not in _VOID:
            self._open.append(element)

    def handle_endtag(self, tag):
        while any(element.tag == tag for element in self._open) and self._open.pop().tag != tag:
            pass

    def handle_data(self, data):
        for element in self._open:
            element.text += data

    def find(self, tag, **attributes):
        wanted = {name.rstrip("_"): value for name, value in attributes.items()}.items()
        return [e for e in self.elements if e.tag == tag and wanted <= e.items()]

    @property
    def id(self):
        """The ID that ends the page's path."""
        return self.path.rpartition("/")[2]

    @property
    def alert(self):
        return self.find("div", role="alert")[0].words

    def control(self, label):
        """The first control whose label begins so."""
        for element in self.elements:
            if element.tag == "label" and element.words.startswith(label):
                if "for" not in element:
                    return element.inner[0]
                return next(e for e in self.elements if e.get("id") == element["for"])
            if element.get("aria-label") == label and "name" in element:
                return element
        raise AssertionError(f"No control is labelled {label}: {self.text}")

    def shows(self, label):
        """What a control shows."""
        control = self.control(label)
        if control.tag == "select":
            return next(o.text for o in control.inner if o["value"] == control.value)
        return "checked" in control if control.get("type") in _BOXES else control.value

    def fill(self, typed):
        """By label: a text, the start of an option, or whether a box is ticked."""
        for label, text in typed.items():
            control = self.control(label)
            if control.tag == "select":
                chosen = next(
                    o for o in control.inner if o.text.startswith(text) or o["value"] == text
                )
                _mark(control.inner, chosen, "selected")
            elif control.get("type") == "radio":
                _mark(self.find("input", name=control["name"]), control, "checked")
            elif control.get("type") == "checkbox":
                _mark([control], control if text else None, "checked")
            else:
                control["value"] = control.text = text
        return self

    def press(self, label, status=200, file=None, filename="data.csv"):
        """Sends the form of the first button that begins so."""
        buttons = [b for b in self.find("button") if b.words.startswith(label)]
        assert buttons, f"No button says {label}: {self.text}"
        button, form = buttons[0], self._form_of(buttons[0])
        controls = [
            e
            for e in self.elements
            if e.tag in ("input", "select", "textarea") and e.get("type") != "file"
            if self._form_of(e) is form
        ]
        pairs = [(e["name"], e.value) for e in (*controls, button) if "name" in e]
        pairs = [(name, value.replace("\n", "\r\n")) for name, value in pairs if value is not None]
        action = button.get("formaction") or form.get("action") or self.path
        options = {"headers": {"Referer": str(self.url)}}
        if form.get("method") != "post":
            action += f"?{urlencode(pairs)}"
        elif file is None:
            options["content"] = urlencode(pairs)
        else:
            options |= {"data": dict(pairs), "files": {"file": (filename, file)}}
        reply = self._client.request(form.get("method", "get"), action, **options)
        return Page(reply, status, self._client)

    def link(self, label):
        links = [a for a in self.find("a") if a.words.startswith(label)]
        assert links, f"No link says {label}: {self.text}"
        return str(self.url.join(links[0]["href"]))

    def follow(self, label, status=200):
        reply = self._client.get(self.link(label), headers={"Referer": str(self.url)})
        return Page(reply, status, self._client)

    def _form_of(self, control):
        if "form" in control:
            return self.find("form", id=control["form"])[0]
        return next((parent for parent in control.parents if parent.tag == "form"), None)


def _mark(elements, chosen, mark):
    for element in elements:
        element.pop(mark, None)
        if element is chosen:
            element[mark] = None


def visitor(server, **options):
    """A client with a browser's habits, and no key."""
    options = {"headers": AS_BROWSER, "follow_redirects": True} | options
    return httpx.Client(base_url=server.url, trust_env=False, timeout=120, **options)


def visit(client, path, status=200):
    return Page(client.get(path), status, client)


def upload(client, content, status=200, filename="data.csv", **typed):
    page = visit(client, "/ui/datasets").fill(typed)
    return page.press("See its columns", status, content, filename)


BOOKING_COLUMNS = [
    "Booking",
    "Booked on",
    "Channel",
    "Lead days",
    "Price",
    "Age",
    "Cancelled",
    "Refund",
]


def bookings(count, seed, year):
    """Rows whose dates read in either order, and whose last column gives the target away."""
    random = np.random.default_rng(seed)
    for at in range(count):
        channel, lead = str(random.choice(["Web", "Agent"])), int(random.gamma(2, 25))
        is_cancelled = random.logistic() < lead / 15 - 4 + (channel == "Agent")
        day = f"{1 + at % 12:02}/{1 + 12 * at // count:02}/{year}"
        price, age = int(random.lognormal(15, 0.5)), int(random.integers(18, 80))
        target = "yes" if is_cancelled else "no"
        yield [f"B{seed}-{at}", day, channel, lead, price, age, target, int(is_cancelled)]


def messy_workbook(seed=1, year=2023):
    """The table is on the second sheet, below a title, with a repeated name and words as prices."""
    book = openpyxl.Workbook()
    for row in (["Year", "Bookings"], [2021, 800], [2022, 850]):
        book.active.append(row)
    sheet = book.create_sheet("Bookings")
    for row in (["Exported by finance"], [], [*BOOKING_COLUMNS, "Note", "Note"]):
        sheet.append(row)
    for at, row in enumerate(bookings(400, seed, year)):
        row[4] = ["tbc", "see note"][at % 2] if at % 97 == 5 else row[4]
        row[5] = -999 if at % 40 == 2 else row[5]
        sheet.append([*row, "vip" if at % 9 else "new", "late" if at % 7 else "early"])
    book.save(content := io.BytesIO())
    return content.getvalue()
