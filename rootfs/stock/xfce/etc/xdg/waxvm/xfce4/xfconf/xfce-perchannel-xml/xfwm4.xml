<?xml version="1.0" encoding="UTF-8"?>
<channel name="xfwm4" version="1.0">
  <property name="general" type="empty">
    <!-- Shadows and transparency would be drawn by the CPU. -->
    <property name="use_compositing" type="bool" value="false"/>
    <!-- With more, scrolling over the background would seem to close every window. -->
    <property name="workspace_count" type="int" value="1"/>
  </property>
</channel>
