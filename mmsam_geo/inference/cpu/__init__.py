"""The network on a CPU, compiled by OpenVINO. Only `tracing` imports torch."""

import sys

# Importing openvino reports to Google Analytics through this package. Without it, openvino uses a stub.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
