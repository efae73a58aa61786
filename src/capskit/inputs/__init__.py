"""One class for each kind of input.

An input is fitted to the training part of the data, and travels in the checkpoint. It prepares
examples for the model, augments them together with their targets, makes the sketches by which
copies are found, hides a piece for `--explain`, draws an example, and gives the front of an
exported graph.
"""
