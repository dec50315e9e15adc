<?xml version="1.0" encoding="UTF-8"?>
<!-- A guest that stalls between a key's press and its release would repeat it. VNC viewers repeat keys themselves. -->
<channel name="keyboards" version="1.0">
  <property name="Default" type="empty">
    <property name="KeyRepeat" type="bool" value="false"/>
  </property>
</channel>
