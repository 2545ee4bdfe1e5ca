"""A model-written plan for each of the ten MiniWoB pages. Each finds its instruction in `text`."""

QUOTED = "text.split('\"')"
CHOSEN = "text[len('Select '):-len(' and click Submit.')]"

PLANS = {
    "click-button": f"result = click_button(text={QUOTED}[1])",
    "click-link": f"result = click_link(text={QUOTED}[1])",
    "click-tab": "result = click_tab(number=int(text[-2]))",
    "click-option": f"result = click_option(label={CHOSEN})",
    "click-checkboxes": f"names = {CHOSEN}\n"
    "result = click_checkboxes(labels=[] if names == 'nothing' else names.split(', '))",
    "choose-list": "result = choose_list(option=text[len('Select '):].split(' from the list')[0])",
    "enter-text": f"result = enter_text(text={QUOTED}[1])",
    "enter-date": "month, day, year = text.split()[1].split('/')\n"
    "result = enter_date(date=f'{year}-{month}-{day}')",
    "enter-password": f"result = enter_password(password={QUOTED}[1])",
    "login-user": f"result = login_user(username={QUOTED}[1], password={QUOTED}[3])",
}
