"""The same load sent directly, through this gateway, and through each peer that is installed."""
