"""The namespace of the fork `hiive.mdptoolbox`."""
