"""The EnvPool suite, which needs the optional extra `envpool`."""

from envs.envpool.suite import load

__all__ = ["load"]
