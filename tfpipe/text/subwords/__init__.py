"""The base class, trie, literal matcher and word cache that the subword tokenizers share."""
