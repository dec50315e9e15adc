<?xml version="1.0" encoding="UTF-8"?>
<!-- One colour: a picture would make each screenshot many times larger. -->
<channel name="xfce4-desktop" version="1.0">
  <property name="backdrop" type="empty">
    <property name="screen0" type="empty">
      <!-- TigerVNC's monitor -->
      <property name="monitorVNC-0" type="empty">
        <property name="workspace0" type="empty">
          <property name="image-style" type="int" value="0"/>
          <property name="color-style" type="int" value="0"/>
          <property name="rgba1" type="array">
            <value type="double" value="0.2"/>
            <value type="double" value="0.3"/>
            <value type="double" value="0.4"/>
            <value type="double" value="1"/>
          </property>
        </property>
      </property>
      <!-- Xvfb's monitor -->
      <property name="monitorscreen" type="empty">
        <property name="workspace0" type="empty">
          <property name="image-style" type="int" value="0"/>
          <property name="color-style" type="int" value="0"/>
          <property name="rgba1" type="array">
            <value type="double" value="0.2"/>
            <value type="double" value="0.3"/>
            <value type="double" value="0.4"/>
            <value type="double" value="1"/>
          </property>
        </property>
      </property>
    </property>
  </property>
</channel>
