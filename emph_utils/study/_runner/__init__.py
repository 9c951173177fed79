"""Training the runs that a store lacks, here or on a cluster, and executing the notebooks."""
