"""E³ Outlier (Wang and others, 2019): a classifier learns which transformation was applied to a picture.

It learns mostly from the common pictures, so it is less sure about the rare ones.
"""
