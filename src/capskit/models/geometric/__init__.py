"""Finding objects with geometric capsules.

The method is the generalised Hough transform (Ballard 1981) and the implicit shape model (Leibe,
Leonardis and Schiele 2004), with learned votes. Votes are trained against known poses, and no
gradient passes through routing. The angle of a vote is a distribution, which may be flat or have
several peaks.

Crops are pasted into small scenes at random angles and sizes, so that every pose is known. An
object on a plain background is cut out, and only half of those scenes get another background. Any
other crop is pasted whole, with a soft edge, on pieces of photos with made-up clutter, under varied
light. In annotated scenes, a part that lies on no marked object is only weakly taught to be
background, and the more weakly the fewer marks its class has.

Parts and groups see every object at about 20 pixels. A pyramid in steps of the root of 2 brings
each class to that size, and scores from neighbouring levels are pooled. Each level is searched in
tiles, so the time grows with the image's area, and the memory beyond the image is bounded.

An object that is far less coherent than its class was on validation data loses its score. A class
gets no such limit if it has fewer than eight validation objects, or if their coherence varies
widely, as in handwriting. The close look mends a candidate's pose, looks again, and gives the two
likeliest classes. It learns from crops that are partly covered, and learns to refuse a piece of a
larger object.
"""
