"""Reads the console's pages with no browser."""

from html.parser import HTMLParser

import httpx

AS_BROWSER = {"Accept": "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8"}
_VOID = {"input", "img", "link", "meta"}


class Element:
    def __init__(self, tag, attributes):
        self.tag, self.attributes, self.text = tag, dict(attributes), ""


class Page(HTMLParser):
    def __init__(self, reply, status=200):
        super().__init__()
        assert reply.status_code == status, reply.text[-2000:]
        assert reply.headers["content-type"].startswith("text/html")
        self.path = reply.url.path
        self.elements, self._open = [], []
        self.feed(reply.text)
        self.text = " ".join(self.find("main")[0].text.split())

    def handle_starttag(self, tag, attrs):
        self.elements.append(Element(tag, attrs))
        if tag not in _VOID:
            self._open.append(self.elements[-1])

    def handle_endtag(self, tag):
        while any(element.tag == tag for element in self._open) and self._open.pop().tag != tag:
            pass

    def handle_data(self, data):
        for element in self._open:
            element.text += data

    def find(self, tag, **attributes):
        wanted = {name.rstrip("_"): value for name, value in attributes.items()}.items()
        return [e for e in self.elements if e.tag == tag and wanted <= e.attributes.items()]


def visitor(server, **options):
    """A client with a browser's habits, and no key."""
    options = {"headers": AS_BROWSER, "follow_redirects": True} | options
    return httpx.Client(base_url=server.url, trust_env=False, timeout=120, **options)


def upload(client, content, path="/ui/datasets", status=200, **fields):
    return Page(client.post(path, files={"file": ("data.csv", content)}, data=fields), status)


def last_step(page):
    """The ID that ends the page's path."""
    return page.path.rpartition("/")[2]
