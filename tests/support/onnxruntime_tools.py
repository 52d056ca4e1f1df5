"""Models as onnxruntime's own quantiser and optimiser write them."""

from pathlib import Path

import onnx
import onnxruntime

from onnx_models import serialized

FORMS = "dynamic", "QOperator", "QDQ"


def optimised(model, folder, level="EXTENDED"):
    """The extended level is the highest whose results do not depend on the processor."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, f"ORT_ENABLE_{level}")
    options.log_severity_level, options.optimized_model_filepath = 4, str(Path(folder, "optimised.onnx"))
    onnxruntime.InferenceSession(serialized(model), options, ["CPUExecutionProvider"])
    return Path(options.optimized_model_filepath).read_bytes()


def quantised(model, form, feeds, folder, **options):
    """Everything is unsigned, since onnxruntime's products of uint8 and int8 saturate on some processors."""
    from onnxruntime import quantization

    source, target = Path(folder, "float.onnx"), Path(folder, "quantised.onnx")
    source.write_bytes(serialized(model))
    options = {"weight_type": quantization.QuantType.QUInt8} | options
    if form == "dynamic":
        quantization.quantize_dynamic(source, target, **options)
        return target.read_bytes()

    class Calibration(quantization.CalibrationDataReader):
        left = iter(feeds)

        def get_next(self):
            return next(self.left, None)

    options = {"activation_type": quantization.QuantType.QUInt8} | options
    quantization.quantize_static(source, target, Calibration(), quantization.QuantFormat[form], **options)
    return target.read_bytes()


def operators_of(model):
    return {node.op_type for node in onnx.load_from_string(serialized(model)).graph.node}
