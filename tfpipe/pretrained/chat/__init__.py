"""Encodes chats as ids, with the spans of the tokens that a model is trained to generate.

messages.py    parses the layouts that datasets use into one
template.py    runs a Jinja chat template
dialect.py     gives the few templates that need it another form of input
markers.py     renders a chat with markers, which locate the text of each message in the output
syntax.py      infers, from a few probe chats, how a template opens and closes a turn
layout.py      combines those two into the spans of a chat's responses, exchanges and contents
renderer.py    splits a rendered chat into pieces at those spans
plain.py       reuses one rendering for all plain chats with the same roles, where copy_proof.py shows that to be safe
encoder.py     tokenizes blocks of rendered chats
"""
