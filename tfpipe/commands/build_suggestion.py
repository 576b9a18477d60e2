"""Guesses a `tfpipe build` command from the names and contents of a source's columns."""

import posixpath
import re
import shlex
from collections.abc import Callable

import regex

from tfpipe import io
from tfpipe.commands.source_preview import SourceColumn, SourcePreview, list_class_directories

CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_QUERY, _POSITIVE, _NEGATIVE = "^(query|anchor|question)", "^(pos|positives?)", "^(neg|(hard_)?negatives?)"
_RESPONSES = {"chosen_field": "^chosen(_value|_content)?", "rejected_field": "^rejected(_value|_content)?"}
_MIN_SPLIT_ROWS = 20  # With fewer, validation would be empty or take all rows of a class.
Flags = list[tuple[str, str | None]]  # Names and values; None for a boolean flag.

# Patterns of usual column names, which match the last words of a name: `label` matches `gold_label`.
_TEXT = "text|sentence|review|comment|body|content|tweet|question|query|prompt|instruction|premise|source|src|article"
_WORDS = "tokens?|words?|form|text"
_TARGET = "target|tgt|answer|output|response|completion|summary|highlights|ref|translation|chosen|chosen_value"
_LABEL = "label|class|category|intent|sentiment|target|quality|topic"
_VALUE = "score|rating|stars|similarity|label|target"
_KEYWORDS = "keywords|labels|tags|intents|topics|categories"
_ID = "id|idx|index|uuid|guid"
_GROUP = "(user|customer|client|account|author|speaker|patient|session|thread|conversation|group)(_?(id|name))?"
_SPLIT_VALUE = re.compile(r"train|validation|valid|val|dev|test|fold\d+|\d+", re.IGNORECASE)
_HELD_OUT_FLAGS = {"test": "test_text"} | dict.fromkeys(("validation", "valid", "val", "dev"), "validation_text")
# These match keys, roles and part types in JSON text, where a quote inside content is escaped.
_CHAT_PART_PATTERNS = {
    "tool_calls": re.compile(r'"tool_calls": \[\{|: "(function_call|tool_call|tool_use)"'),
    "reasoning": re.compile(r'"(reasoning_content|reasoning|thinking)": "[^"]|"type": "(reasoning|thinking)"'),
}
_SPAN_LIST = re.compile(r'\[(\[\d+, \d+, "|\{[^{}]*"start(_offset)?": ?\d)')
_UNSPACED_CHAR = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]")


def suggest_flags(preview: SourcePreview) -> tuple[Flags, dict[str, str]]:
    """Returns the flags of a build, or none if no column is text, and the flag that would take each unused column."""
    request, path = preview.request, io.redact_path(preview.path)
    inputs: Flags = [("text", path)]
    unused = list(preview.columns)
    options: dict[str, str | None] = {}
    if request.format == "files":
        inputs, unused = _suggest_directories(preview), []
    elif request.format in ("lines", "fasttext", "conll", "conllu") and not request.column_names:
        unused = unused[2:]  # These formats imply the text, and its labels or tags.
    elif request.format == "squad":
        unused = []  # The format implies its fields.
    elif preview.is_plain_text:
        unused = []
    elif not (options := _suggest_fields(unused)):
        return [], {}
    if preview.needs_format_flag:
        inputs.append(("format", request.format))
    if request.column_names:
        inputs.append(("columns", ",".join(request.column_names)))
    if request.encoding != "utf-8":
        inputs.append(("encoding", request.encoding))
    used = [column for column in preview.columns if column not in unused]
    if "messages_field" in options:
        options["pretrained"] = CHAT_MODEL
        parts = list_unsupported_chat_parts(preview)
        if dropped := [part for part in parts if part != "tool_calls"]:
            options["allow_dropped"] = ",".join(dropped)
        if "tool_calls" in parts:  # The template raises on a call, so --allow_dropped does not help.
            options["on_invalid"] = "skip"
    elif any(column.type == "text" and _is_prose(column) and _lacks_spaces(column) for column in used):
        options["tokenizer"] = "char"
    if preview.problems:
        options["on_invalid"] = "skip"
    row_count = len(preview.file_paths if request.format == "files" else preview.columns[0].cells)
    flags = dict(inputs) | options
    if row_count >= _MIN_SPLIT_ROWS and not flags.keys() & {"split_field", "validation_text"}:
        options["splits"] = "train=0.9,validation=0.1"
        if "label_field" in flags:
            options["stratify"] = None
    name = re.search(r"\w[\w-]*", io.get_basename(path.rstrip("/*")))
    options["output_dir"] = f"{name[0].rstrip('-')}_dataset" if name else "dataset"
    return [*inputs, *options.items()], {column.name: _suggest_unused_flag(column, preview) for column in unused}


def list_unsupported_chat_parts(preview: SourcePreview) -> list[str]:
    """Returns the parts of the examined chats that the template of CHAT_MODEL does not write."""
    chats = [text for column in preview.columns if column.type == "messages" for text in column.counts]
    has_tools = bool(chats) and any(column.name == "tools" and column.values for column in preview.columns)
    parts = [part for part, pattern in _CHAT_PART_PATTERNS.items() if any(map(pattern.search, chats))]
    return ["tools"] * has_tools + parts


def _suggest_directories(preview: SourcePreview) -> Flags:
    """Returns the input flags for a tree of documents, whose directories may name splits and classes."""
    root, directories = io.redact_path(preview.path), list_class_directories(preview.file_paths)
    if len(directories) == 1:
        return [("text", root)]
    prefix = posixpath.commonprefix(directories).rpartition("/")[0]
    inputs, classes = [], set()
    for directory in directories:
        parts = directory.removeprefix(prefix).lower().split("/")
        if parts[-1] != "unsup":  # IMDB's reviews without a label.
            flag = next((_HELD_OUT_FLAGS[part] for part in parts if part in _HELD_OUT_FLAGS), "text")
            inputs.append((flag, io.redact_path(directory)))
            classes |= {parts[-1]} - {"train", *_HELD_OUT_FLAGS}
    # The root stands for its directories only if it has no other files and no held-out split.
    has_other_files = len(set(map(posixpath.dirname, preview.file_paths))) > len(inputs)
    input_flags = {flag for flag, _ in inputs}
    if "text" not in input_flags or (input_flags == {"text"} and not has_other_files):
        inputs = [("text", root)]
    labels = [("label_field", "@folder")] if len(classes) > 1 else []
    return [*sorted(inputs, key=lambda flag: flag[0] != "text"), *labels]


def _suggest_fields(unused: list[SourceColumn]) -> dict[str, str | None]:
    """Returns the flags that name fields, and removes their columns from `unused`."""
    options: dict[str, str | None] = {}

    def assign(flag: str, pattern: str | None, accepts: Callable[[SourceColumn], bool]) -> SourceColumn | None:
        """Assigns to `flag` the first unused column that `accepts` and whose name matches `pattern`."""
        for column in unused:
            may_be_empty = flag in ("keywords_field", "spans_field")
            is_filled = may_be_empty or column.empty_count < len(column.values)
            if is_filled and _is_usable(column) and _has_name(column, pattern) and accepts(column):
                unused.remove(column)
                options[flag] = " ".join(column.name.split())  # A field matches whatever its whitespace.
                has_non_numbers = flag == "value_field" and column.type == "text"
                if has_non_numbers or (column.empty_count and not may_be_empty):
                    options["on_invalid"] = "skip"
                return column
        return None

    def has_columns(*patterns: str) -> bool:
        return all(any(_is_usable(c) and _has_name(c, pattern) for c in unused) for pattern in patterns)

    is_retrieval = has_columns(_QUERY, _POSITIVE)
    if has_columns(*_RESPONSES.values()):
        responses = [column for column in unused if column.name.partition(".")[0].lower() in ("chosen", "rejected")]
        for flag, response_pattern in _RESPONSES.items():
            if column := assign(flag, response_pattern, lambda column: True):
                options[flag] = column.name.partition(".")[0]  # The preview flattens a message into its keys.
        # Beside whole chats as responses, a column "messages" repeats the chosen one.
        if not assign("messages_field", "^(prompt|conversations?)", lambda column: column.type == "messages"):
            assign("text_field", "^(prompt|question|instruction|input)", _is_text)
        if any(column.type == "messages" or "." in column.name for column in responses):
            options["pretrained"] = CHAT_MODEL
        unused[:] = [column for column in unused if column not in responses and column.name not in ("tools", "system")]
    elif has_columns("^question", "^context") and any(map(_has_answer_offsets, unused)):
        assign("text_field", "^question", _is_text)
        assign("pair_field", "^context", _is_text)
        options["answer_field"] = next(filter(_has_answer_offsets, unused)).name.partition(".")[0]
        unused[:] = [column for column in unused if column.name.partition(".")[0] != options["answer_field"]]
    elif any(map(_has_spans, unused)) and assign("text_field", _TEXT, _is_text):
        assign("spans_field", None, _has_spans)
        options["tokenizer"] = "script"
    elif is_retrieval:
        for flag, name_pattern in (("text_field", _QUERY), ("pair_field", _POSITIVE), ("negatives_field", _NEGATIVE)):
            assign(flag, name_pattern, lambda column: column.type in ("text", "list"))
    elif assign("messages_field", None, lambda column: column.type == "messages"):
        assign("target_field", "completion|response|chosen|chosen_(value|content)", lambda column: True)
        unused[:] = [column for column in unused if column.name not in ("tools", "system")]  # Read by default.
    elif words := assign("text_field", _WORDS, lambda column: column.type == "list"):
        for pattern in ("ner_tags|ner|tags?|labels", None):
            if assign("tags_field", pattern, lambda column: _is_aligned(column, words)):
                break
    else:
        target = assign("target_field", _TARGET, lambda column: _is_prose(column) and sum(map(_is_prose, unused)) > 1)
        longest = max(filter(_is_text, unused), key=lambda column: max(map(len, column.counts)), default=None)
        text = (
            assign("text_field", rf"({_TEXT})_?[1a]?", _is_prose)
            or assign("text_field", None, _is_prose)
            or assign("text_field", None, lambda column: column is longest and not _has_name(column, _LABEL))
        )
        if not text:
            return {}
        if text.name == "instruction" and (extra := next((c for c in unused if c.name in ("input", "context")), None)):
            unused.remove(extra)
            options["text_field"] = rf"{{instruction}}\n{{{extra.name}?}}"
        if not target and text.name.startswith("translation."):
            target = assign("target_field", r"translation_\w+", _is_text)
        if not target:
            assign("target_field", _TARGET, lambda column: _is_text(column) and not _is_categorical(column))
        if "target_field" not in options:
            # Beside a document, another text is more often its title than the second of a pair.
            is_pair = sum(
                _is_prose(c) and len(c.counts) >= min(2, len(c.cells)) for c in unused
            ) == 1 and not _has_name(text, "text|review|body|content|comment")
            assign("pair_field", None if is_pair else r"hypothesis|\w*2|b", _is_prose)

    def is_split(column: SourceColumn) -> bool:
        is_named = _has_name(column, "split|fold|kfold") or "train" in map(str.lower, column.counts)
        has_split_values = _is_categorical(column) and all(map(_SPLIT_VALUE.fullmatch, column.counts))
        return is_named and has_split_values and not column.empty_count

    assign("split_field", None, is_split)
    assign("id_field", f"^({_ID})", lambda column: len(column.counts) == len(column.cells))
    assign("weight_field", "^(sample|example|row)_weight", _is_weight)
    if (
        not options.keys()
        & {"messages_field", "target_field", "tags_field", "chosen_field", "answer_field", "spans_field"}
        and not is_retrieval
    ):
        indicators = [column for column in unused if _is_indicator(column)]
        label = assign("label_field", _LABEL, _is_class)
        if not (
            label
            or assign("value_field", _VALUE, _is_numeric)
            or assign("keywords_field", _KEYWORDS, lambda column: column.type == "list")
        ):
            if len(indicators) > 1:
                options["keyword_columns"] = ",".join(" ".join(column.name.split()) for column in indicators)
                unused[:] = [column for column in unused if column not in indicators]
            else:
                label = assign("label_field", None, lambda column: [column] == _list_label_candidates(unused))
        if label and (placeholders := [name for name in ("-", "-1") if _is_placeholder(name, label)]):
            options["skip_labels"] = ",".join(placeholders)
    return dict(sorted(options.items(), key=lambda item: item[0] not in ("text_field", "messages_field")))


def _has_answer_offsets(column: SourceColumn) -> bool:
    return column.name.endswith(".answer_start") or any('"answer_start": ' in text for text in column.counts)


def _has_spans(column: SourceColumn) -> bool:
    return _has_name(column, "spans|ents|entities|labels?") and any(map(_SPAN_LIST.match, column.counts))


def _suggest_unused_flag(column: SourceColumn, preview: SourcePreview) -> str:
    if column.type == "list":
        if any(_is_aligned(column, other) for other in preview.columns if _has_name(other, _WORDS)):
            return "--tags_field"
        has_sentences = any(str(items[0]).count(" ") > 3 for items in column.values if isinstance(items, list))
        return f"--pair_field={column.name}.0" if has_sentences else "--keywords_field"
    if column.type in ("empty", "object", "objects", "messages"):
        return {"messages": "--messages_field", "objects": f"--keywords_field={column.name}.*.KEY"}.get(
            column.type, "none"
        )
    is_unique = len(column.counts) == len(column.cells)
    if _has_name(column, f"{_ID}|{_GROUP}") and not _is_prose(column):
        return "--id_field" if is_unique else "--group_field"
    if column.type in ("integer", "number"):
        if _has_name(column, "weight") and _is_weight(column):
            return "--weight_field"
        if column.empty_count:
            return f"--numeric_fields={shlex.quote(f'{column.name}=0')}"
        return "--id_field or --numeric_fields" if is_unique and column.type == "integer" else "--numeric_fields"
    if _is_prose(column):
        return "--pair_field or --target_field"
    return "--id_field" if is_unique else "--categorical_fields or --label_field"


def _has_name(column: SourceColumn, pattern: str | None) -> bool:
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", column.name).lower())
    return pattern is None or bool(re.search(rf"(^|_)({pattern})$", "_".join(words)))


def _is_usable(column: SourceColumn) -> bool:
    """Returns whether the name can be pasted: control characters are displayed escaped, and braces make a template."""
    return "".join(column.name.split()).isprintable() and not re.search("[{}]", column.name)


def _is_text(column: SourceColumn) -> bool:
    return column.type == "text" and _is_usable(column) and not _has_name(column, _ID)


def _is_prose(column: SourceColumn) -> bool:
    """Returns whether most values have several words, and are too varied or too long to be class names."""
    phrase_count = sum(count for text, count in column.counts.items() if len(text.split()) > 1)
    has_phrases = 2 * phrase_count > len(column.values) or _lacks_spaces(column)
    is_varied = (
        len(column.counts) ** 2 > len(column.values) or len(column.values) < 10 or max(map(len, column.counts)) > 40
    )
    is_named_label = _has_name(column, _LABEL) and not _has_name(column, _TARGET)
    return _is_text(column) and has_phrases and (is_varied or _has_name(column, _TEXT)) and not is_named_label


def _lacks_spaces(column: SourceColumn) -> bool:
    sample = "".join(text[:100] for text in list(column.counts)[:100])
    return 2 * len(_UNSPACED_CHAR.findall(sample)) > len(sample) > 5 * sample.count(" ")


def _is_categorical(column: SourceColumn) -> bool:
    return len(column.counts) <= max(len(column.values) // 2, min(3, len(column.values) - 1))


def _is_numeric(column: SourceColumn) -> bool:
    """Returns whether the values are numbers, but for a few such as n/a. Digits beside a word are classes."""
    return column.type in ("integer", "number") or (
        column.number_count > 0.9 * len(column.values) and len(column.counts) > 10
    )


def _is_class(column: SourceColumn) -> bool:
    is_scalar = column.type in ("integer", "boolean") or (column.type == "text" and not _is_numeric(column))
    return is_scalar and not _has_name(column, _ID) and (not _is_prose(column) or _is_categorical(column))


def _list_label_candidates(columns: list[SourceColumn]) -> list[SourceColumn]:
    """Returns the columns that could be a label without a usual name. Without a header, digits are the best sign."""
    classes = [column for column in columns if _is_class(column) and len(column.counts) > 1 and not column.empty_count]
    digits = [
        column for column in classes if _has_name(column, r"column\d+") and column.counts.keys() <= {*"0123456789"}
    ]
    return digits or [column for column in classes if _is_categorical(column) and min(column.counts.values()) > 1]


def _is_placeholder(name: str, label: SourceColumn) -> bool:
    """Returns whether `name` marks rows without a label. Beside only 0 and 1, -1 is a class."""
    return name in label.counts and (len(label.counts) > 2 if name == "-" else {"0", "1", "2"} <= label.counts.keys())


def _is_indicator(column: SourceColumn) -> bool:
    is_binary = set(map(str.lower, column.counts)) <= {"0", "1", "true", "false"}
    return is_binary and not column.empty_count and _is_usable(column) and "," not in column.name


def _is_weight(column: SourceColumn) -> bool:
    is_numeric = column.type in ("integer", "number")
    return is_numeric and not column.empty_count and not any(text.startswith("-") for text in column.counts)


def _is_aligned(column: SourceColumn, words: SourceColumn) -> bool:
    """Returns whether each row of `column` is a list with an item for each of `words`."""
    lengths = [[len(cell) if isinstance(cell, list) else 0 for cell in c.cells] for c in (column, words)]
    return column.type == "list" and lengths[0] == lengths[1]
