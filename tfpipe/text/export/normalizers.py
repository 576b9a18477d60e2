"""Converts normalizers to the steps of a tokenizer.json."""

import base64
import string
import unicodedata

from tfpipe.core.errors import Error, quote_text
from tfpipe.text.export.patterns import format_character_set, format_characters, translate_pattern
from tfpipe.text.huggingface.components import Component, make_replace
from tfpipe.text.normalizing.charmap import MARKER, CharMap
from tfpipe.text.normalizing.normalizers import STABLE, CaseFold, LowerASCII, Normalizer, NormalizeUTF8, RegexReplace
from tfpipe.text.splitting import re2

# Two unassigned code points that end a grapheme. The first is temporary, and the second also keeps NFC from composing.
_GRAPHEME_BREAK, _COMPOSITION_BREAK = "\ufff0", "\ufff1"
_JOINING_CHARS = r"[\p{GCB=Extend}\p{GCB=ZWJ}\p{GCB=SpacingMark}\n]"
_COMPOSING_CHARS = r"[\P{ccc=0}\p{NFC_QC=M}]"
_MAX_RULE_BYTES = 32
_NFC = {"type": "NFC"}


def convert_normalizer(normalizer: Normalizer) -> list[Component]:
    if type(normalizer) is NormalizeUTF8:
        return [{"type": normalizer.form}]
    if type(normalizer) is CaseFold:
        chars = map(chr, (normalizer.classes.by_code_point != STABLE).nonzero()[0])
        return [*_map_characters({char: normalizer.rewrite(char) for char in chars}), _NFC]
    if type(normalizer) is LowerASCII:
        return [make_replace(letter, letter.lower()) for letter in string.ascii_uppercase]
    if type(normalizer) is RegexReplace:
        return [_convert_replacement(normalizer)]
    raise Error(f"a tokenizer.json has no equivalent of the normalizer {type(normalizer).__name__}.")


def _convert_replacement(rule: RegexReplace) -> Component:
    pattern = translate_pattern(rule.pattern)
    parts = re2.translate_replacement(rule.compiled, rule.replace).split("\\\\")
    if any("\\" in part for part in parts) or not rule.replace_all:
        raise Error(
            f"--replace_with={quote_text(rule.replace)} refers to a group or replaces only the first match, and a "
            "tokenizer.json can only replace every match with a fixed text."
        )
    return make_replace(pattern, "\\".join(parts))


def _map_characters(replacements: dict[str, str]) -> list[Component]:
    """Returns steps that replace each character independently of its neighbors.

    `Precompiled` replaces a whole grapheme by the rule for its first character, so the graphemes are broken up first.
    """
    import sentencepiece
    from sentencepiece.sentencepiece_model_pb2 import NormalizerSpec

    rules = [(char, text) for char, text in (replacements | {_GRAPHEME_BREAK: ""}).items() if char != text]
    sentencepiece.set_min_log_level(2)
    spec = NormalizerSpec.FromString(sentencepiece.SentencePieceNormalizer(norm_map=rules).serialized_normalizer_spec())
    return [
        make_replace(rf"(?<=[\s\S])(?={format_character_set(_JOINING_CHARS)})", _GRAPHEME_BREAK),
        {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(spec.precompiled_charsmap).decode()},
    ]


def convert_charmap(charmap: CharMap) -> list[Component]:
    """Returns the steps of a SentencePiece normalizer."""
    steps = _convert_rules(charmap) if charmap.rules else []
    if charmap.remove_extra_whitespaces:
        steps += [make_replace(rf"\A +|(?<![ {MARKER}])[ {MARKER}]+\z", ""), make_replace(" {2,}", " ")]
    return [*steps, {"type": "Prepend", "prepend": MARKER}] if charmap.add_dummy_prefix else steps


def _convert_rules(charmap: CharMap) -> list[Component]:
    """Returns steps that apply the rules for single characters, and NFC instead of the rules for sequences.

    SentencePiece takes the longest rule and `Precompiled` the shortest, which loses the marks of decomposed text.
    """
    rules = {key.decode(): text for key, text in charmap.get_short_rules(_MAX_RULE_BYTES).items()}
    char_rules = {key: text for key, text in rules.items() if len(key) == 1}
    table = str.maketrans(char_rules)
    if symbol := next((symbol for symbol in charmap.symbols if symbol.translate(table) != symbol), None):
        raise Error(f"the model exempts the symbol {quote_text(symbol)} from its normalization rules.")
    sequences = rules.keys() - char_rules.keys()
    if not sequences:
        return _map_characters(char_rules)
    if "e\u0301" not in sequences or any(
        unicodedata.normalize("NFC", x.translate(table)) != rules[x] for x in sequences
    ):
        raise Error(
            "the model's normalization rules for sequences of characters differ from NFC, as those of nfkc_cf do."
        )
    leading = format_characters({char for key in sequences for char in key[:-1]})
    trailing = format_characters({char for key in sequences for char in key[1:]})
    # NFC would also reorder and compose where no rule does.
    no_rule = rf"(?<=[\s\S])(?={format_character_set(_COMPOSING_CHARS)}|{trailing})(?!(?<={leading}){trailing})"
    return [
        make_replace(no_rule, _COMPOSITION_BREAK),
        *_map_characters(char_rules),
        _NFC,
        make_replace(_COMPOSITION_BREAK, ""),
    ]
