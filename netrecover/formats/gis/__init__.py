"""Layers of GIS files: shapefile, GeoPackage, GeoJSON and FlatGeobuf."""
