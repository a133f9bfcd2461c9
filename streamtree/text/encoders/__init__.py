"""Pretrained sentence encoders, which turn a whole text into one vector, its *embedding*.

`encoder` gives one form to whatever the user passes as `encoder=`, and `record` recognises it again after a
model was saved. A name or a folder is found by `files` and run by `onnx`.
"""
