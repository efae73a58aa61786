"""A reader is a function from a file and a `Reading` to splits of `Examples`.

While the training data is read, `reading.schema` is None, and the reader records what it decides in
a `Schema`. For later data it is given that schema, and must not decide again. The `Tree` of files
notes which ones a reader opens, and `account.py` then looks at what is left over, so no reader can
drop part of the data unnoticed.

Tables are parsed by pandas, since PyArrow refuses ragged rows and titles, and DuckDB does not find
decimal commas. Annotations are parsed here, since globox reads no archives and drops crowds and
rotations.
"""
