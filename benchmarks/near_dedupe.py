"""Benchmarks of the time that --near_dedupe adds to a build, against other libraries' MinHash signatures alone."""

import re

import polars as pl
import polars_textproc
import rensa
from gaoya.minhash import MinHashStringIndex

import tfpipe
from benchmarks.build import OutputDirectories
from benchmarks.harness import Peer, append_file_size, compare_speed, read_lines

DOCUMENT_BYTES = 1400  # The minimum, which gives a mean of about 1.5 KB.
BAND_COUNT, BAND_SIZE = 21, 6  # Those of tfpipe at the threshold 0.8.
WORD = re.compile(r"\w+")


def run(get_corpus, scratch_dir):
    directories = OutputDirectories(scratch_dir)
    originals = join_paragraphs(read_lines(get_corpus("english")))
    kept = originals[: len(originals) * 4 // 5]
    copies = [f"Posted on day {i}: {text}" for i, text in enumerate(kept[::4])]
    for name, documents in {"distinct documents": originals, "a fifth near-duplicates": kept + copies}.items():
        path = scratch_dir / "documents.txt"
        path.write_text("".join(f"{text}\n" for text in documents), "utf-8")
        frame = pl.DataFrame({"text": documents})

        def build(**options):
            return tfpipe.build(text=path, output_dir=directories.make_path(), **options)

        compare_speed(
            append_file_size(f"Time that `--near_dedupe=0.8` adds, {name}", path),
            lambda: build(near_dedupe=0.8),
            Peer("gaoya, signatures and index", lambda: index_with_gaoya(documents), 2, have_same_duplicates),
            Peer("polars-textproc, signatures", lambda: sign_with_polars(frame), 2),
            Peer("rensa, signatures of shingles from Python", lambda: sign_with_rensa(documents), 2, repeats=1),
            reset=directories.delete_old,
            baseline=build,
        )


def join_paragraphs(paragraphs):
    """Joins consecutive paragraphs into documents of at least DOCUMENT_BYTES."""
    documents = [""]
    for paragraph in paragraphs:
        if len(documents[-1].encode()) >= DOCUMENT_BYTES:
            documents.append("")
        documents[-1] += f"{paragraph} "
    return documents


def index_with_gaoya(documents):
    """Returns the index and `documents`. gaoya has no call that computes only signatures."""
    index = MinHashStringIndex(32, 0.7, BAND_COUNT, BAND_SIZE, None, "word", True, (5, 5), "smallvec")
    index.par_bulk_insert_docs(list(range(len(documents))), documents)
    return index, documents


def have_same_duplicates(data, gaoya_result):
    """Returns whether gaoya's index confirms nine in ten of tfpipe's pairs. It splits words differently."""
    index, documents = gaoya_result
    pairs = data.dropped_rows().to_pylist()
    return sum(pair["kept_row"] in index.query(documents[pair["row"]]) for pair in pairs) >= 0.9 * len(pairs)


def sign_with_polars(frame):
    signatures = polars_textproc.minhash(pl.col("text").str.to_lowercase(), buckets=BAND_COUNT, bsize=BAND_SIZE)
    return frame.lazy().select(signatures).collect(engine="streaming")


def sign_with_rensa(documents):
    def list_shingles(text):
        words = WORD.findall(text.lower())
        return list(map(" ".join, zip(*(words[i:] for i in range(5)), strict=False)))

    return [
        rensa.RMinHash.digest_matrix_from_token_sets(list(map(list_shingles, documents[i : i + 1000])), 128, 0)
        for i in range(0, len(documents), 1000)
    ]
