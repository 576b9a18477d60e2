"""Benchmarks a build that trains word vectors against gensim alone, on a file that is already tokenized."""

import numpy as np
from gensim.models import FastText, Word2Vec

import tfpipe
from benchmarks.harness import CORE_COUNT, Peer, append_file_size, choose_size, compare_speed, read_lines

MIN_COUNT, EPOCHS, BUCKET_COUNT = 5, 5, 500_000
METHODS = {
    "cbow": (Word2Vec, {}),
    "skipgram": (Word2Vec, {"sg": 1}),
    "fasttext": (FastText, {"bucket": BUCKET_COUNT}),
}


def compute_similarities(vectors):
    """Returns the cosines of all pairs of rows, after centering. Unlike the rows, they are comparable across runs."""
    centered = vectors - vectors.mean(axis=0)
    unit_vectors = centered / np.linalg.norm(centered, axis=1, keepdims=True)
    return (unit_vectors @ unit_vectors.T)[np.triu_indices(len(vectors), 1)]


def are_models_similar(data, model):
    """Returns whether both have the same words, and agree on the similarities of the most frequent ones."""
    ours, theirs = data.to_keyed_vectors(), model.wv
    if set(ours.index_to_key) != set(theirs.index_to_key):
        return False
    words = ours.index_to_key[:200]
    return np.corrcoef(compute_similarities(ours[words]), compute_similarities(theirs[words]))[0, 1] > 0.7


def run(get_corpus, scratch_dir):
    path = scratch_dir / "tokenized.txt"
    path.write_text("\n".join(read_lines(get_corpus("english"))[:: choose_size(30, 4)]) + "\n", "utf-8")
    for method, (model_type, parameters) in METHODS.items():
        for thread_count in sorted({1, CORE_COUNT}):

            def train_with_tfpipe():
                return tfpipe.build_embeddings(
                    text=path, normalize="none", min_count=MIN_COUNT, train_vectors=method, train_epochs=EPOCHS,
                    train_options={"bucket": BUCKET_COUNT} if method == "fasttext" else None,
                    train_threads=thread_count, output_dir=scratch_dir / "vectors", overwrite=True,
                )  # fmt: skip

            def train_with_gensim():
                settings = {"min_count": MIN_COUNT, "epochs": EPOCHS, "workers": thread_count, "seed": 0}
                return model_type(corpus_file=str(path), **settings, **parameters)

            compare_speed(
                append_file_size(f"`--train_vectors={method} --train_threads={thread_count}`", path),
                train_with_tfpipe,
                Peer("gensim", train_with_gensim, 1, are_models_similar),
                repeats=2,
            )
