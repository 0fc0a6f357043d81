"""The XML files of the traffic simulator SUMO: networks, zones and matrices."""
