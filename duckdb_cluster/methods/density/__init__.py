"""Density-based clustering. Importing the package registers its methods."""

from duckdb_cluster.methods.density.dbscan import Dbscan
from duckdb_cluster.methods.density.hdbscan import Hdbscan

__all__ = ["Dbscan", "Hdbscan"]
