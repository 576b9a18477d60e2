"""Benchmarks of a second text, --dedupe, a held-out file and --overwrite against a default tfpipe build."""

import tfpipe
from benchmarks.build import OutputDirectories
from benchmarks.harness import Peer, compare_speed, read_lines


def run(get_corpus, scratch_dir):
    directories = OutputDirectories(scratch_dir)

    def build(text, output_dir=None, **options):
        return tfpipe.build(text=text, output_dir=output_dir or directories.make_path(), **options)

    def write_lines(name, lines):
        (scratch_dir / name).write_text("".join(f"{line}\n" for line in lines), "utf-8")
        return scratch_dir / name

    def have_same_token_count(ours, theirs):
        return sum(ours.get_split(name).token_count for name in ours.splits) == theirs.get_split("train").token_count

    for language in ("english", "cjk"):
        lines = read_lines(get_corpus(language))
        lines = lines[: len(lines) // 10 * 10]
        full_path = write_lines("all", lines)
        train_path = write_lines("train", lines[len(lines) // 10 :])
        test_path = write_lines("test", lines[: len(lines) // 10])
        cases = {
            "two texts": (
                write_lines("sources", lines[::2]),
                {"target": write_lines("targets", lines[1::2])},
                0.8,
                have_same_token_count,
            ),
            "`--dedupe`": (full_path, {"dedupe": True}, 1 / 1.5, None),
            "a tenth held out, and compared with train": (
                train_path,
                {"test_text": test_path},
                None,
                have_same_token_count,
            ),
            "`--overwrite`, which waits for the disk": (
                full_path,
                {"overwrite": True, "output_dir": scratch_dir / "again"},
                None,
                have_same_token_count,
            ),
        }
        for work, (text, options, floor, agrees) in cases.items():
            peer = Peer("the plain build", lambda: build(full_path), floor, agrees)
            compare_speed(
                f"Build with {work}, {language}", lambda: build(text, **options), peer, reset=directories.delete_old
            )
