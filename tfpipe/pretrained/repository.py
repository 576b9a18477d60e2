"""Reads a model's tokenizer and configuration files, from a directory or from Hugging Face."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from tqdm import tqdm

from tfpipe import io
from tfpipe.core.errors import Error, StorageError, escape_unprintable

TOOL_TEMPLATE = "additional_chat_templates/tool_use.jinja"
# Other files are fetched only if these show that they are needed. Code never is.
FILE_NAMES = (
    TOOL_TEMPLATE,
    "added_tokens.json",
    "chat_template.jinja",
    "config.json",
    "generation_config.json",
    "preprocessor.json",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "vocab.txt",
)
_HUB_NAME = re.compile(r"(?:hf://)?(\w[\w.-]*(?:/\w[\w.-]*)?)(?:@(.+))?", re.ASCII)
# Such as bert_base_en_uncased. The names on Hugging Face that have no organization are written with hyphens.
_PRESET_NAME = re.compile(r"[a-z][a-z0-9.]*(_[a-z0-9.]+)+")


@dataclass(frozen=True)
class ModelRepository:
    name: str
    revision: str | None  # The commit hash; None for a directory.
    file_contents: dict[str, str]  # By file name.
    directory: str = field(default="", compare=False)

    @classmethod
    def open(cls, name: io.PathLike) -> Self:
        """Reads the directory `name` if it exists. Otherwise downloads `org/model` or `org/model@revision`."""
        name = str(name)
        if name.startswith("kaggle://") or (_PRESET_NAME.fullmatch(name) and not io.exists(name)):
            raise Error(
                f"--pretrained={escape_unprintable(name)} is not a directory. If it names a keras-hub preset, which "
                "tfpipe does not download from Kaggle, load it with keras_hub.tokenizers.Tokenizer.from_preset(name). "
                "Pass that object in Python, or call its save_to_preset(directory) and pass that directory."
            )
        if name and not name.startswith("hf://") and io.exists(name):
            if io.stat_file(name):
                raise Error(f"{io.redact_path(name)} is a file. --pretrained takes the directory of a model's files.")
            return cls(io.redact_path(name), None, _read_directory(name), name)
        if not (match := _HUB_NAME.fullmatch(name)):
            raise Error(
                f"--pretrained={escape_unprintable(io.redact_path(name))} is neither a directory nor a Hugging Face "
                "model name, such as distilbert/distilgpt2."
            )
        snapshot = _download_snapshot(match[1], match[2], FILE_NAMES)
        return cls(match[1], Path(snapshot).name, _read_directory(snapshot), snapshot)

    def fetch_files(self, file_names: Sequence[str]) -> dict[str, str]:
        """Returns the path of each of `file_names` that the model has, by name. They are downloaded if necessary."""
        if self.revision:
            _download_snapshot(self.name, self.revision, file_names)
        return _find_files(self.directory, file_names)

    def parse_json(self, file_name: str) -> dict[str, Any]:
        """Returns the JSON object in `file_name`, or an empty dict if the model has no such file."""
        try:
            settings = json.loads(self.file_contents.get(file_name, "{}"))
        except (ValueError, RecursionError) as error:
            raise Error(f"its {file_name} is not valid JSON ({error}).") from None
        if not isinstance(settings, dict):
            raise Error(f"its {file_name} must hold a JSON object.")
        return settings


def _read_directory(directory: str) -> dict[str, str]:
    """Returns the content of each of FILE_NAMES that exists in `directory`, by name."""
    return {name: io.read_text(path) for name, path in _find_files(directory, FILE_NAMES).items()}


def _find_files(directory: str, file_names: Sequence[str]) -> dict[str, str]:
    paths = {name: io.join_path(directory, name) for name in file_names}
    return {name: path for name, path in paths.items() if io.exists(path)}


class _DisabledProgressBar(tqdm):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options | {"disable": True})


def _download_snapshot(name: str, revision: str | None, file_names: Sequence[str]) -> str:
    """Downloads `file_names` and returns their directory in Hugging Face's cache, which also works offline."""
    from huggingface_hub import constants, errors, snapshot_download  # Slow to import, and rarely needed.

    # Users set a huge timeout to disable it, but a timeout of 25 days overflows in the client's sockets.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 24 * 3600)
    try:
        return snapshot_download(
            name, revision=revision, allow_patterns=list(file_names), tqdm_class=_DisabledProgressBar
        )
    except errors.GatedRepoError:
        raise Error(
            f"{name} is a gated model. Accept its terms on its Hugging Face page, then log in with `hf auth login` "
            "or set HF_TOKEN."
        ) from None
    except errors.RevisionNotFoundError:
        raise Error(f"{name} has no revision {escape_unprintable(str(revision))} on Hugging Face.") from None
    except errors.RepositoryNotFoundError, errors.HFValidationError:
        raise Error(
            f"--pretrained={name}: there is no such directory, and no such model on Hugging Face. Check the spelling. "
            "For a private model, log in with `hf auth login` or set HF_TOKEN."
        ) from None
    except Exception as error:  # The client's HTTP library, and so its exception types, vary between versions.
        cause = escape_unprintable(str(error.__cause__ or error).strip().partition("\n")[0])
        raise StorageError(
            f"Cannot fetch {name} from Hugging Face, and it is not in the cache ({cause}). Check the network, or "
            "give --pretrained a directory that contains the model's tokenizer.json and config.json."
        ) from None
