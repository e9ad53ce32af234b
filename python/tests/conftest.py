import os
import signal

# For the tests that compare with onnxruntime. It must be set before that is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# A shell starts background jobs with Ctrl-C ignored, and the tests that send it would then never end.
signal.signal(signal.SIGINT, signal.default_int_handler)
