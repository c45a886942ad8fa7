"""A Ray instance on loopback that contacts nothing else. It prints its address, and ends with its input."""

import os
import sys
from unittest import mock

# Read at import. The second keeps to loopback on Linux too, with no search for an outer address.
os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")

import ray
from ray._private.node import Node

# Even with the dashboard and usage statistics off, this server would ask the clouds' metadata addresses.
with mock.patch.object(Node, "start_api_server"):
    context = ray.init("local", num_cpus=2, num_gpus=0, include_dashboard=False, object_store_memory=10**8)
print(context.address_info["gcs_address"], flush=True)
sys.stdin.read()
ray.shutdown()
