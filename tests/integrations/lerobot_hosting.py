"""LeRobot's own serving and scheduling, with no network and no real clock."""

import numpy as np


def _features(config):
    from lerobot.inference import FeatureSpec

    def spec(name, shape):
        if len(shape) == 3:
            return FeatureSpec(name, (*shape[1:], 3), "uint8", "rgb", semantics="test")
        names = config.action_feature_names or ()
        return FeatureSpec(name, shape, "float32", names=names, semantics="test")

    features = tuple(spec(name, own.shape) for name, own in config.input_features.items())
    return {"features": features, "action_feature": spec("action", config.action_feature.shape)}


def served(checkpoint, config=None):
    """The runner that `lerobot-policy-server` loads and warms up, with real-time chunking."""
    from lerobot.configs import PreTrainedConfig
    from lerobot.remote_inference import configs, load_deployment
    from lerobot.transport import ZenohConfig

    settings = configs.ServerConfig(
        "test",
        configs.ModelConfig(str(checkpoint), device="cpu"),
        configs.ExecutionConfig(["chunk", "rtc_guided"]),
        zenoh=ZenohConfig(listen_endpoints=["tcp/127.0.0.1:0"]),  # It is never opened.
        semantics="test",
        **_features(config or PreTrainedConfig.from_pretrained(checkpoint)),
    )
    return load_deployment(settings)[0]


def runner_for(policy, before, after):
    from lerobot.inference import PolicyRunner

    modes = ("chunk", "rtc_guided") if policy.config.rtc_config else ("chunk",)
    features = _features(policy.config)
    return PolicyRunner(policy, before, after, action_interval=0.1, modes=modes, **features)


def snapshot(seen, task, time=0.0):
    from lerobot.inference import ObservationSnapshot

    arrays = {k: np.asarray(v, np.uint8 if "image" in k else np.float32) for k, v in seen.items()}
    return ObservationSnapshot(arrays, time, task)
