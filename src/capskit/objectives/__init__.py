"""One class for each thing that can be asked of a model.

An objective splits the data, encodes the targets, turns scores into answers, gives the score that
picks the best weights, and names the sections of the report. `score_batch` reduces each batch's
output to what its metrics need, so large outputs are never kept. The reader or `--task` names the
objective once. What it measures before training goes into the task, and what it fits afterwards
into buffers of the model.
"""
