"""Who can hear whom, and the weights by which neighbours average."""
