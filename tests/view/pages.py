"""Reading HTML as a browser would."""

from html.parser import HTMLParser


class Page(HTMLParser):
    """`text` is all of it, and `visible` what shows before any fold is opened."""

    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes = set(), set()
        self._all, self._visible, self._open = [], [], []
        self.feed(source)
        self.text, self.visible = (" ".join("".join(parts).split()) for parts in (self._all, self._visible))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)
        if tag in ("style", "summary", "details"):
            self._open.append("open" if "open" in dict(attributes) else tag)

    def handle_endtag(self, tag):
        if tag not in ("span", "u", "b", "code", "small"):
            self.handle_data(" ")
        if tag in ("style", "summary", "details"):
            self._open.pop()

    def handle_data(self, data):
        if "style" not in self._open:
            self._all.append(data)
            if "details" not in (self._open[:-2] if self._open[-1:] == ["summary"] else self._open):
                self._visible.append(data)
