"""A log in memory with the groups, fencing and transactions of Kafka."""
