"""Scores a DistilBERT that was tuned on SQuAD, through `predict`. It needs transformers and PyTorch.

tfpipe build --flagfile=configs/build_question_answering.flags --text=dev-v1.1.json
python examples/question_answering.py --data_dir=out/question_answering
"""

import numpy as np
import torch
import transformers
from absl import app, flags, logging

import tfpipe

logging.set_verbosity(logging.WARNING)

DATA_DIR = flags.DEFINE_string("data_dir", None, "The dataset directory from `tfpipe build`.", required=True)
MODEL = flags.DEFINE_string("model", "distilbert/distilbert-base-cased-distilled-squad", "As passed to --pretrained.")


def main(_: list[str]) -> None:
    data = tfpipe.load(DATA_DIR.value)
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(MODEL.value)

    @torch.inference_mode()
    def compute_scores(features: dict[str, np.ndarray]) -> np.ndarray:
        """Returns the start and end logits, with shape [batch, 2, tokens]."""
        output = model(**{name: torch.tensor(values) for name, values in features.items()})
        return np.stack([output.start_logits.numpy(), output.end_logits.numpy()], axis=1)

    names = ["input_ids", "attention_mask"]
    answers = data.predict(compute_scores, split="test", target="span", features=names, batch_size=8)
    for answer in answers[:3].to_pylist():
        print(f"{answer['id']}: {answer['prediction']!r} ({answer['score']:.2f}), expected {answer['expected']}")
    scores = tfpipe.metrics.score_predictions(answers)
    print(f"Exact match {scores['exact_match']:.4f} and F1 {scores['f1']:.4f} on {len(answers):,} questions.")


if __name__ == "__main__":
    app.run(main)
