"""The clustering methods, each behind ClusteringMethod."""
