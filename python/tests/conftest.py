import os

# For the tests that compare with onnxruntime. It must be set before that is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
