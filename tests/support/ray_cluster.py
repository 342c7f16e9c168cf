"""Build a lookbook on a loopback Ray cluster of a head and two nodes, on which relative input paths do not resolve.

Usage: python -m tests.support.ray_cluster CATALOGUE OUTPUT_DIRECTORY
"""

import os
import sys
from contextlib import chdir
from tempfile import TemporaryDirectory

from ray.cluster_utils import Cluster

from odpg_video import make_lookbook
from tests.support import fake_lookbook

if __name__ == "__main__":
    fake_lookbook.install_fake_tasks()
    with TemporaryDirectory() as node_directory:
        os.environ["RAY_TMPDIR"] = node_directory
        cluster = Cluster()
        try:
            with chdir(node_directory):
                cluster.add_node(num_cpus=0, node_ip_address="127.0.0.1", include_dashboard=False, no_monitor=True)
                for _ in range(2):
                    cluster.add_node(num_cpus=1, node_ip_address="127.0.0.1")
            make_lookbook(*sys.argv[1:], ray=cluster.address)
        finally:
            cluster.shutdown()
