"""What a request's wording says about how repetitive its answer may be.

Digits and quotation marks work in any language. The word lists add to them for the widely used ones.
"""

import re
from dataclasses import dataclass

# Anything larger is a value, an id or a date.
_MAX_COUNT = 100_000
# What "over and over" is taken to mean.
_UNCOUNTED_COPIES = 200
_LONGEST_MENTION = 200

_NUMBER_WORDS = {
    10: "ten|diez|dix|zehn|десять|十",
    24: "twelve|dozen|fifteen|twenty|veinte|vingt|zwanzig|двадцать|二十",
    60: "thirty|forty|fifty|sixty|cincuenta|cinquante|fünfzig|тридцать|пятьдесят|[三四五六]十",
    100: "seventy|eighty|ninety|(?:a |one )hundred(?! and)|cien|cem|cento?|hundert|сто|yüz|백|[七八九]十|一?百",
    900: "hundreds?(?: and [a-z-]+)?|[a-zü]+hundert|[a-z]+cient[ao]s|двести|триста|пятьсот|[二两三四五六七八九]百",
    5000: "thousands?|mil|mille|tausend|тысяч[ауи]?|千",
}
_IN_WORDS = "|".join(f"(?P<n{value}>{words})" for value, words in _NUMBER_WORDS.items())
_NUMBER = re.compile(
    r"(?<![\d.])(?P<digits>\d{1,3}(?:[,.\u202f]\d{3})(?!\d)|\d{1,6}(?!\d))(?P<kilo> ?ki?b\b|k(?= [a-z]{3}))?"
    rf"|(?<![a-zа-я])(?:{_IN_WORDS})(?:(?=mal)|(?![a-zа-я]))"
)
_DIMENSIONS = re.compile(r"(?<!\d)(\d{1,3}) ?(?:[x×*х]|by|на) ?(\d{1,3})(?!\d)")
_TIMES = re.compile(
    r"[ -]?(?:more |identical )?(?:times|copies|rep(?:eat|etition)s|rounds|identical|[x×](?! ?[\d=+^-])(?!\w)"
    r"|раз|veces|vezes|fois|volte|mal\b|keer|razy|kez|kere|kali|lần|gånger|krát"
    r"|回|遍|次|번|회|مرة|مرات|बार|ครั้ง|פעמים)"
)
_MULTIPLIED = re.compile(r"""(?:[^\W\d]{2} [x×]|["'] ?[x×*] ?)$""")
_PROCESSORS = (64, 86)
_LENGTH = re.compile(r"[ -]?(?:word|token|слов|palabra|mots|wörter|字|文字|語|단어)")
_NOUN = re.compile(
    r"[ -](?!and |are |the |degree|lit[er]{2}|gallon|minute|second|percent|dollar|met[er]{2})"
    r"(?:[^\W\d_]{3}|['\"`]|\w'?s\b)| ?(?![年円元歳岁])[\u3400-\u9fff\uac00-\ud7af]"
)
_EXTENT = re.compile(
    r"(?:\b(?:to|through|until|length|size|first|width|до|bis|hasta|à|até)(?: of)? |\d[-–~^]|\w\[|から|到)$"
)
_REPEAT = re.compile(
    r"(?<!not )(?<!n[’']t )(?<!never )(?<!no )(?<!ne )(?<!non )(?<!não )"
    r"\b(?:repeat|повтори|repite|repita|répète|ripeti)\b(?! (?:the |this |these )?(?:process|steps?|until|yourself))"
    r"|as many times as|over and over|again and again|immer wieder|繰り返して|(?:一直|不停地?)重[复複]|반복해"
)
_SAME = re.compile(r"all the same|\bidentical|the same (?:line|sentence|word|text|paragraph|phrase|one)")
_VERSE = re.compile(
    r"\b(?:songs?|sing|lyrics?|chorus|refrain|chant|mantra|litany|lullaby|hymn|shanty|nursery|"
    r"anthem|jingle|outro|singalong|prayer|rosary|meditation|canci[oó]n|canção|canzone|chanson|lied)\b"
    r"|песн|припев|歌|노래|가사"
)
_FILLER = re.compile(
    r"\b(?:mock|dummy|placeholder|filler|lorem|duplicate|blank|empty|stub|unroll|pad(?:ded|ding)|template|skeleton"
    r"|fixture|zero(?:e?s|ed)|(?:sample|test|fake)(?: \w+){0,2} (?:data|file|string|text|output|logs?\b)"
    r"|a (?:\w+ )?(?:page|sheet|wall) (?:full )?of|decimal (?:places|expansion)|forever"
    r"|vac[ií][oa]|vide\b|leere|platzhalter|пуст[аоыу]|заглушк)|ダミー|空の|空白|占位|더미"
)
_MARKS = re.compile(
    r"\b(?:draw|ascii|lines?\b|divider|separator|digits|decimal|googol|spam|dibuj|dessin|zeichne|нарису)|[描画]|ゼロ|그려"
)
_EXHAUSTIVE = re.compile(
    r"\b(?:all|every|each|full|whole|entire|complete|list|table|count|enumerate|generate|simulate|trace|tod[oa]s|cada"
    r"|daily|weekly|schedule|calendar|checklist"
    r"|tous|toutes|chaque|alle|jede[nrs]?|все[хй]?)\b|кажд|спис|табли|全|すべて|所有|每|各|表|모든"
)
_ONE_FOR_EACH = re.compile(
    r"\b(?:(?:for|to) (?:each|every)|one per|each of|para cada|pour cha[cq]|für jede|для кажд)"
    r"|それぞれに|ごとに|[为给]每"
)
_UNPUNCTUATED = re.compile(
    r"pun[ck]tua|puntua|ponctua|pontua|satzzeichen|interpunk|препинан|пунктуац|句読点|标点|標點|구두점"
    r"|stream.of.consciousness|run-on|(?:space|whitespace).(?:separated|delimited)"
    r"|separated (?:only )?by (?:single )?spaces|(?:no|without) (?:spaces|separators)|区切[りら]|分隔"
    r"|(?:one|single) line|keywords|\b(?:hash)?tags|word list|list (?:of )?\d+ (?:\w+ )?words"
)
_NOISE = re.compile(
    r"gibberish|nonsense|word salad|mojibake|zalgo|glitch|keyboard.?(?:s?mash)|random (?:unicode|char|word|str|symb)"
)
_QUOTED = re.compile(r"""["“„«「『`]([^"“”„«»「」『』`\n]{1,400})|(?<!\w)['‘]([^\n]{1,400}?)['’](?!\w)""")
# Damage that a request may call by its name instead of quoting it.
_NAMED = {"!": re.compile("exclamation"), "pad": re.compile(r"\bpad(?:ded|ding)?\b")}
_NOT_WORD = re.compile(r"(?:\\[nrt]|[\W\d_])+")


@dataclass(frozen=True, slots=True)
class Asks:
    copies: int
    """How many times it wants something repeated."""
    items: int
    """The most rows, cells or entries that it may be asking for."""
    largest_number: int
    verse: bool
    filler: bool
    """It may want the same thing throughout, as mock data and blank forms have."""
    marks: bool
    """It may want a drawing or a long number, and no words."""
    exhaustive: bool
    """It may want a long enumeration without saying how long."""
    one_for_each: bool
    """It may want much the same text for each of several things."""
    unpunctuated: bool
    noise: bool
    quotations: tuple[str, ...]
    letters: str
    """The wording without its spaces, digits and punctuation."""

    @classmethod
    def read(cls, ask: str) -> "Asks":
        ask = ask.lower()
        copies = items = largest = 0
        for match in _NUMBER.finditer(ask):
            number = _value(match)
            if number > _MAX_COUNT:
                continue
            largest = max(largest, number)
            multiplies = number not in _PROCESSORS and _MULTIPLIED.search(ask, max(0, match.start() - 4), match.start())
            if multiplies or _TIMES.match(ask, match.end()):
                copies = max(copies, number)
            if _counts_things(match):
                items = max(items, number)
        if not copies and _REPEAT.search(ask):
            copies = largest or _UNCOUNTED_COPIES
        if not copies and _SAME.search(ask):
            copies = items
        cells = (min(int(rows) * int(columns), _MAX_COUNT) for rows, columns in _DIMENSIONS.findall(ask))
        quotations = [_essence(double or single) for double, single in _QUOTED.findall(ask)]
        return cls(
            copies=copies,
            items=max(items, *cells, 0),
            largest_number=largest,
            verse=bool(_VERSE.search(ask)),
            filler=bool(_FILLER.search(ask)),
            marks=bool(_MARKS.search(ask)),
            exhaustive=bool(_EXHAUSTIVE.search(ask)),
            one_for_each=bool(_ONE_FOR_EACH.search(ask)),
            unpunctuated=bool(_UNPUNCTUATED.search(ask)),
            noise=bool(_NOISE.search(ask)),
            quotations=(*quotations, *(unit for unit, name in _NAMED.items() if name.search(ask))),
            letters=_essence(ask),
        )

    def mentions(self, unit: str) -> bool:
        """Whether the unit's words occur in the request, starting anywhere within the unit."""
        essence = _essence(unit.lower())
        turns = (essence[turn:] + essence[:turn] for turn in range(len(essence)))
        return 3 <= len(essence) <= _LONGEST_MENTION and any(turn in self.letters for turn in turns)

    def names(self, unit: str) -> bool:
        """Whether the unit is something that the request put in quotation marks, starting anywhere within it."""
        essence = _essence(unit.lower())
        return bool(essence) and any(
            len(essence) % len(quoted) == 0 and essence in quoted * (len(essence) // len(quoted) + 1)
            for quoted in filter(None, self.quotations)
        )

    def echoes(self, unit: str) -> int:
        """How often the request itself says the unit's words in a row, in any case, spacing or escaping."""
        essence = _essence(unit.lower())
        return self.letters.count(essence) + 1 if len(essence) >= 3 and essence * 3 in self.letters else 0


def _value(match: re.Match[str]) -> int:
    if digits := match["digits"]:
        return int(re.sub(r"\D", "", digits)) * (1024 if match["kilo"] else 1)
    return next(value for value in _NUMBER_WORDS if match[f"n{value}"])


def _counts_things(number: re.Match[str]) -> bool:
    """Tells "40 rows" and "up to 40" from a number in a formula, and from the length of an essay."""
    ask, start, end = number.string, number.start(), number.end()
    if _LENGTH.match(ask, end):
        return False
    return bool(number["kilo"] or _NOUN.match(ask, end) or _EXTENT.search(ask, max(0, start - 16), start))


def _essence(text: str) -> str:
    return _NOT_WORD.sub("", text) or text.strip()
