"""Files in and out: tables, TNTP, GMNS, OMX and graph files."""
