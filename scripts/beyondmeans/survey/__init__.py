"""Design-based variance estimation for weighted, clustered and repeated observations."""
