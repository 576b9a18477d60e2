"""Fine-tunes DistilBERT to classify texts. It needs keras-hub.

tfpipe build --flagfile=configs/build_bert_classifier.flags --text=train.csv --test_text=test.csv
python examples/bert_classifier.py --flagfile=configs/bert_classifier.flags --classify="My card has not come."
"""

import keras_hub
import training
from absl import app, flags

import tfpipe

PRESET = flags.DEFINE_string("preset", "hf://distilbert/distilbert-base-uncased", "The model passed to --pretrained.")
CLASSIFY = flags.DEFINE_multi_string("classify", [], "A text to classify after fine-tuning; repeatable.")


def main(_: list[str]) -> None:
    data = training.seed_and_load_dataset()
    model = keras_hub.models.TextClassifier.from_preset(PRESET.value, num_classes=len(data.labels), preprocessor=None)
    training.compile_model(model, tfpipe.metrics.TokenAccuracy("accuracy"))
    options = {"target": "label", "features": model}
    training.fit_model(model, training.make_batches(data, "train", bucket=True, **options))
    test_batches = training.make_batches(data, "test", bucket=True, **options)
    print(f"Test accuracy {training.evaluate_metric(model, test_batches, 'accuracy'):.1%}")
    for text in CLASSIFY.value:
        print(f"{text}: {data.labels[model.predict_on_batch(data.features([text], **options)).argmax()]}")


if __name__ == "__main__":
    app.run(main)
