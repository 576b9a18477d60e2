"""Fine-tunes distilgpt2 to answer questions, with the loss only on the answers. It needs keras-hub.

tfpipe build --flagfile=configs/build_gpt_answers.flags --text=gsm8k.jsonl
python examples/gpt_answers.py --flagfile=configs/gpt_answers.flags --ask="Tom has 3 hats and buys 4. How many now?"
"""

import keras_hub
import training
from absl import app, flags

import tfpipe

PRESET = flags.DEFINE_string("preset", "hf://distilbert/distilgpt2", "The model passed to --pretrained.")
ASK = flags.DEFINE_multi_string("ask", [], "A question to answer after fine-tuning; repeatable.")
LENGTH = flags.DEFINE_integer("length", 96, "The maximum number of tokens in a question plus its answer.")


def generate_answer(model: keras_hub.models.CausalLM, data: tfpipe.DataFolder, question: str) -> str:
    # The newline matches the --text_field template of the build.
    prompt = data.features([f"{question}\n"], target="completion", features=model, num_steps=LENGTH.value)
    generated = model.generate(prompt, stop_token_ids=[data.vocab.end_id], strip_prompt=True)
    return data.decode(generated["token_ids"][0][generated["padding_mask"][0]])


def main(_: list[str]) -> None:
    data = training.seed_and_load_dataset()
    model = keras_hub.models.CausalLM.from_preset(PRESET.value, preprocessor=None)
    training.compile_model(model, tfpipe.metrics.Perplexity())
    model.sampler = keras_hub.samplers.GreedySampler()
    options = {"target": "completion", "features": model, "bucket": True}
    held_out = training.make_batches(data, "validation", **options)
    before = training.evaluate_metric(model, held_out)
    training.fit_model(model, training.make_batches(data, "train", **options))
    after = training.evaluate_metric(model, held_out)
    print(f"Perplexity of the held-out answers: {before:.2f} before, {after:.2f} after.")
    for question in ASK.value:
        print(f"{question}\n{generate_answer(model, data, question)}")


if __name__ == "__main__":
    app.run(main)
