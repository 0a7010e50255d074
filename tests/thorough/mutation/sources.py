"""Source files as tokens, and finding a piece of code among them after a move or a renaming."""

import keyword
import re
from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath

_TOKEN = re.compile(r"""["']\w*["']|\d(?:[eEpP][-+]|[\w.])*|\w+|\*\*|//|<<|>>|&&|\|\||->|::|[-+*/%&|^<>=!:]=|\S""")
_KEYWORDS = {*keyword.kwlist, "auto", "const", "double", "float", "int", "true", "false"}
_STRING = r"""(?:"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*')"""
_WRAPPING = re.compile(r"^( *)\S.*?(?:=|\breturn|if) (\()\n(?:\1 .*\n)+(?<!,\n)\1(\)):?$", re.MULTILINE)
"""The brackets that a formatter puts round an expression that has grown too long for its line."""
_LONG_TEXT = 12
_MANY_NAMES = 4


@dataclass(frozen=True)
class _Language:
    remarks: str
    """Its group `remark` is a comment or a docstring. The rest are strings, which may look like one."""
    heading: str
    """The line that starts a definition, with the groups `indent` and `name`."""


_PYTHON = _Language(
    rf'(?P<remark>#.*|^ *"""(?s:.*?)""")|"""(?s:.*?)"""|{_STRING}',
    r"^(?:(?P<indent> *)(?:def|class) |(?=\w+(?::| =) ))(?P<name>\w+)",
)
_CPP = _Language(
    rf"(?P<remark>//.*|/\*(?s:.*?)\*/)|{_STRING}",
    r"^(?P<indent>)(?:struct |class |\w[^(=\n]*? (?=(?:operator\W+|\w+)(?:\(| =)))(?P<name>operator[^\w\s(]+|\w+)",
)
_SMTLIB = _Language(r"(?P<remark>;.*)", r"^(?P<indent>)\(define-\w+ (?P<name>[^\s()]+)")
LANGUAGES = {".py": _PYTHON, ".cpp": _CPP, ".hpp": _CPP, ".smt2": _SMTLIB}


class Tokens:
    """The words and signs of a text, without the comma that a formatter puts before a line's closing bracket."""

    def __init__(self, text):
        self.text = text
        found = list(_TOKEN.finditer(re.sub(r",(?= *\n\s*[)\]}])", " ", text)))
        self.words = [token[0].replace("'", '"') for token in found]
        self.starts = [token.start() for token in found]

    def span(self, first, stop):
        """In the text, of these tokens."""
        return self.starts[first], self.starts[stop - 1] + len(self.words[stop - 1])

    def names(self, first=0, stop=None):
        """An attribute has its dot, since it is renamed apart from a variable that is spelt the same."""
        return {self.dotted(at) for at in range(len(self.words))[first:stop] if is_name(self.words[at])}

    def dotted(self, at):
        return f".{self.words[at]}" if at and self.words[at - 1] == "." else self.words[at]


def is_name(word):
    return word.isidentifier() and word not in _KEYWORDS


@dataclass(frozen=True)
class Definition:
    name: str
    first: int
    stop: int


class Source:
    def __init__(self, path, text):
        self.path, self.text = PurePosixPath(path), text
        self._language = LANGUAGES[self.path.suffix]
        code = re.sub(self._language.remarks, _without_remark, text, flags=re.MULTILINE)
        self.tokens = Tokens(_WRAPPING.sub(_without_brackets, code))

    @cached_property
    def _definitions(self):
        """Each runs up to the next line that is indented no further, and does not close a bracket."""
        code, starts, found = self.tokens.text, self.tokens.starts, []
        for heading in re.finditer(self._language.heading, code, re.MULTILINE):
            after = re.compile(rf"\n {{0,{len(heading['indent'] or '')}}}[^\s)\]}}]").search(code, heading.end())
            ends = heading.start() - 1, after.start() if after else len(code)
            found.append(Definition(heading["name"], *(bisect_right(starts, end) for end in ends)))
        return found

    def around(self, at):
        """The definitions that hold a token, from the module inwards."""
        module = Definition(self.path.stem, 0, len(self.tokens.words))
        return [module, *(one for one in self._definitions if one.first <= at < one.stop)]


def _without_remark(found):
    return re.sub(".", " ", found[0]) if found["remark"] else found[0]


def _without_brackets(found):
    opening, closing = found.start(2) - found.start(), found.start(3) - found.start()
    return f"{found[0][:opening]} {found[0][opening + 1 : closing]} {found[0][closing + 1 :]}"


@dataclass(frozen=True)
class Match:
    source: Source
    first: int
    renaming: dict[str, str]
    """The names that differ, from the wanted one to the one that is there."""

    @property
    def inside(self):
        return ".".join(definition.name for definition in self.source.around(self.first))

    def __str__(self):
        line = self.source.text.count("\n", 0, self.source.tokens.starts[self.first]) + 1
        return f"{self.source.path}:{line}"


class Sources:
    def __init__(self, texts):
        """`texts` are by path."""
        self.files = [Source(path, text) for path, text in texts.items()]
        self._letters = defaultdict(lambda: chr(len(self._letters)))
        self._shapes = [self._shape(source.tokens) for source in self.files]

    @staticmethod
    def under(root, *folders):
        paths = sorted(path for folder in folders for path in (root / folder).rglob("*") if path.suffix in LANGUAGES)
        return Sources({path.relative_to(root).as_posix(): path.read_text(encoding="utf-8") for path in paths})

    @cached_property
    def words(self):
        return {word for source in self.files for word in source.tokens.words}

    def _shape(self, tokens):
        """A letter for each token, and the same one for all names, so that a search is a search in a string."""
        return "".join(self._letters["name" if is_name(word) else word] for word in tokens.words)

    def best_matches(self, wanted, inside):
        """Those in the definition that `inside` ends with come first. Then come those with the fewest names changed,
        and then those in more of the module and the classes that `inside` names."""
        *outer, innermost = inside.split(".")
        ranked, shape = defaultdict(list), self._shape(wanted)
        for source, shapes in zip(self.files, self._shapes, strict=True):
            for first in _occurrences(shape, shapes):
                renaming = _renaming(wanted, source.tokens, first)
                if renaming is None:
                    continue
                around = source.around(first)
                called = [definition.name for definition in around]
                at_home, nearby = innermost in called, len({*outer} & {*called})
                if not _is_recognisable(wanted, renaming, at_home, nearby):
                    continue
                # A name that the definition still uses was not renamed: this is other code of the same shape.
                if renaming and renaming.keys() & source.tokens.names(around[-1].first, around[-1].stop):
                    continue
                ranked[at_home, -len(renaming), nearby].append(Match(source, first, renaming))
        return ranked[max(ranked)] if ranked else []


def _is_recognisable(wanted, renaming, at_home, nearby):
    """The further code is from where it was, the more of it must be the same: a short text fits by chance."""
    kept, is_long = len(wanted.names()) - len(renaming), len(wanted.words) >= _LONG_TEXT
    if at_home:
        return kept >= len(renaming) or is_long
    return kept >= len(renaming) and (nearby or kept >= _MANY_NAMES or (is_long and not renaming))


def _occurrences(part, whole):
    at = whole.find(part)
    while at >= 0:
        yield at
        at = whole.find(part, at + 1)


def _renaming(wanted, tokens, first):
    """None unless the names correspond one to one."""
    forwards, backwards = {}, {}
    for at, word in enumerate(wanted.words):
        if is_name(word):
            new = tokens.dotted(first + at)
            old = f".{word}" if new.startswith(".") else word
            if forwards.setdefault(old, new) != new or backwards.setdefault(new, old) != old:
                return None
    return {old: new for old, new in forwards.items() if old != new}
