"""The input format of a pretrained model: its tokenizer, its special tokens and its chat template."""
