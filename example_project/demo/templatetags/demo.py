from django import template

from example_project.demo import scenes, stand_ins

register = template.Library()
register.simple_tag(stand_ins.url, name="stand_ins_url")
register.simple_tag(stand_ins.last_months_report)


@register.simple_tag
def scenes_for(is_paid: object) -> dict[str, scenes.Scene]:
    fitting = {name: each for name, each in scenes.SCENES.items() if each.is_for_paid_orders == bool(is_paid)}
    return fitting | {"none": scenes.NO_FAULT}
