"""onnxruntime's names for its exceptions, each as the one of ours that the same mistake raises."""

from eggshape import errors

Fail = errors.Error
EPFail = errors.RunError
InvalidArgument = errors.InputError
InvalidGraph = errors.ModelError
InvalidProtobuf = errors.ModelError
NoModel = errors.ModelError
NoSuchFile = errors.FileError
NotImplemented = errors.UnsupportedError
RuntimeException = errors.RunError
