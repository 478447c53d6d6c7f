"""The formats that are read by the libraries of the optional extra ``formats``."""
