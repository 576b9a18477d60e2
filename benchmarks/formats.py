"""Benchmarks of builds from each input format against a tfpipe build of the same documents from plain text."""

import gzip
import shutil

import polars as pl

import tfpipe
from benchmarks.build import OutputDirectories
from benchmarks.harness import Peer, compare_speed, measure_peak_megabytes, read_lines, record_row


class FormatBenchmark:
    """Times builds against a build from one plain text file."""

    def __init__(self, path, language, scratch_dir):
        self.path, self.language, self.directories = path, language, OutputDirectories(scratch_dir)

    def build(self, text, **options):
        return tfpipe.build(text=text, output_dir=self.directories.make_path(), **options)

    def compare_build(self, work, text, *peers, **options):
        compare_speed(
            f"Build {work}, {self.language}",
            lambda: self.build(text, **options),
            *peers,
            reset=self.directories.delete_old,
        )

    def make_plain_peer(self, floor=None, agrees=None):
        return Peer("one plain file", lambda: self.build(self.path), floor, agrees or have_same_files)


def have_same_files(ours, theirs):
    return ours.manifest.files == theirs.manifest.files


def have_same_word_counts(ours, theirs):
    return list(ours.vocab) == list(theirs.vocab) and (ours.counts() == theirs.counts()).all()


def run(get_corpus, scratch_dir):
    for language in ("english", "cjk"):
        (directory := scratch_dir / language).mkdir()
        benchmark, lines = FormatBenchmark(get_corpus(language), language, directory), read_lines(get_corpus(language))
        for group in (
            benchmark_table_files,
            benchmark_in_memory_tables,
            benchmark_fasttext_and_gzip,
            benchmark_small_files,
        ):
            group(benchmark, lines, directory)
        shutil.rmtree(directory)
    measure_memory(read_lines(get_corpus("english")), scratch_dir)


def benchmark_table_files(benchmark, lines, scratch_dir):
    table = pl.DataFrame({"text": lines}).with_row_index("id")
    nested = table.select("id", document=pl.struct("text"))
    two_columns = table.select(pl.col("text").str.splitn(" ", 2).struct.rename_fields(["title", "body"])).unnest("text")
    for work, name, write, field, agrees in [
        ("JSON Lines", "a.jsonl", table.write_ndjson, "text", have_same_files),
        ("a JSON array", "a.json", table.write_json, "text", have_same_files),
        ("CSV", "a.csv", table.write_csv, "text", have_same_files),
        ("TSV", "a.tsv", lambda path: table.write_csv(path, separator="\t"), "text", have_same_files),
        ("Parquet", "a.parquet", table.write_parquet, "text", have_same_files),
        ("nested keys", "a.jsonl", nested.write_ndjson, "document.text", have_same_files),
        ("a template", "a.csv", two_columns.write_csv, r"{title}\n{body}", have_same_word_counts),
    ]:
        write(scratch_dir / name)
        benchmark.compare_build(
            f"from {work}", scratch_dir / name, benchmark.make_plain_peer(0.5, agrees), text_field=field
        )


def benchmark_in_memory_tables(benchmark, lines, _):
    frame = pl.DataFrame({"text": lines})
    for work, table in [
        ("a Polars DataFrame", frame),
        ("an Arrow table", frame.to_arrow()),
        ("a dict", {"text": lines}),
    ]:
        benchmark.compare_build(f"from {work}", table, benchmark.make_plain_peer(0.8), text_field="text")


def benchmark_fasttext_and_gzip(benchmark, lines, scratch_dir):
    (scratch_dir / "a.train").write_text("".join(f"__label__{i % 5} {line}\n" for i, line in enumerate(lines)), "utf-8")
    benchmark.compare_build(
        "from fastText", scratch_dir / "a.train", benchmark.make_plain_peer(0.5, have_same_word_counts)
    )

    (scratch_dir / "a.gz").write_bytes(gzip.compress(benchmark.path.read_bytes(), 6))

    def unpack_and_build():
        gzip.decompress((scratch_dir / "a.gz").read_bytes())
        return benchmark.build(benchmark.path)

    peer = Peer("`gzip.decompress`, then plain", unpack_and_build, 1 / 1.5, have_same_files)
    benchmark.compare_build("from gzip", scratch_dir / "a.gz", peer)


def write_small_files(lines, count, directory):
    directory.mkdir()
    for i in range(count):
        file_lines = lines[len(lines) * i // count : len(lines) * (i + 1) // count]
        (directory / f"{i:05}.txt").write_text("".join(f"{line}\n" for line in file_lines), "utf-8")
    return directory


def benchmark_small_files(benchmark, lines, scratch_dir):
    import keras

    pattern = write_small_files(lines, 10_000, scratch_dir / "parts") / "*.txt"
    benchmark.compare_build("from 10,000 files", pattern, benchmark.make_plain_peer())
    directory = write_small_files(lines, min(50_000, len(lines)), scratch_dir / "documents")

    def read_once():
        batches = keras.utils.text_dataset_from_directory(directory, labels=None, shuffle=False, verbose=False)
        return sum(len(batch) for batch in batches)

    def have_same_count(ours, theirs):
        return ours.num_documents("train") == theirs

    peer = Peer("`text_dataset_from_directory`, reading only", read_once, agrees=have_same_count, repeats=3)
    benchmark.compare_build(f"from {min(50_000, len(lines)):,} files of one document", directory, peer, format="files")


def measure_memory(lines, scratch_dir):
    """Records peak memory at two input sizes. The text is repeated, so the vocabulary is the same for both."""
    for name, write in {"a.json": "write_json", "a.csv": "write_csv", "a.parquet": "write_parquet"}.items():
        peaks = []
        for copies in (1, 10):
            getattr(pl.concat([pl.DataFrame({"text": lines})] * copies), write)(scratch_dir / name)
            options = {"text": str(scratch_dir / name), "text_field": "text", "output_dir": str(scratch_dir / "out")}
            peaks.append(measure_peak_megabytes("import tfpipe", f"tfpipe.build(**{options!r})")[1])
            shutil.rmtree(scratch_dir / "out")
        (scratch_dir / name).unlink()
        record_row(
            f"Peak memory from {name[2:]}, at one and ten times the size", "", f"{peaks[0]:.0f}, {peaks[1]:.0f} MB"
        )
