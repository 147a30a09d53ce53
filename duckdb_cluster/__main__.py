import sys

from duckdb_cluster.cli import main

sys.exit(main())
